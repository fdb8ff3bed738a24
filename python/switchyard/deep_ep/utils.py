"""DeepEP's events, under the module name from which programs import them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class EventHandle:
    """The present end of a CUDA stream, by default the current one. Without CUDA, it is past."""

    def __init__(self, stream: torch.cuda.Stream | None = None) -> None:
        if stream is None and torch.cuda.is_initialized():
            stream = torch.cuda.current_stream()
        self.recorded = None if stream is None else stream.record_event()

    def current_stream_wait(self) -> None:
        if self.recorded is not None:
            torch.cuda.current_stream().wait_event(self.recorded)


class EventOverlap:
    """The end of a call that had `async_finish`; otherwise `event` is None. As a context manager,
    it makes the current stream wait when the block is left."""

    def __init__(
        self,
        event: EventHandle | None = None,
        extra_tensors: Sequence[Tensor | None] | None = None,
    ) -> None:
        self.event, self.extra_tensors = event, extra_tensors
        self.hook_after_wait: Callable[[], object] | None = None
        self._releases = False

    def current_stream_wait(self, release_handle: bool = False) -> None:
        if self.event is not None:
            self.event.current_stream_wait()
        hook, self.hook_after_wait = self.hook_after_wait, None
        if hook:
            hook()
        if release_handle:
            self.event = self.extra_tensors = None

    def register_hook_after_wait(self, hook_after_wait: Callable[[], object]) -> None:
        if self.hook_after_wait:
            raise ValueError("this event has a hook already")
        self.hook_after_wait = hook_after_wait

    def __call__(self, release_handle: bool = False) -> "EventOverlap":
        self._releases = release_handle
        return self

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *_: object) -> None:
        releases, self._releases = self._releases, False
        self.current_stream_wait(releases)
