"""Mixture of experts for training: a dispatch and a combine that autograd can pass through."""

from switchyard.moe.dispatcher import Dispatcher, Route

__all__ = ["Dispatcher", "Route"]
