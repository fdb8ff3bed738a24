set(tcp FI_PROVIDER=tcp,ofi_rxm SW_OFI_PROVIDER=tcp)
sw_test_run(ofi_conformance test_api_window ARGS ofi ENV ${tcp})
sw_test_run(ofi_common test_rdma_common ARGS ofi ENV ${tcp})
