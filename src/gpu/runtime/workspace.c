/* Workspaces. */
#include "gpu/runtime/workspace.h"

#include "gpu/memory/memory.h"

sw_status sw_gpu_workspace_find(sw_gpu_workspace *workspace, uint64_t size, char **data)
{
    unsigned least = 12, found;
    sw_status status = SW_OK;

    while (UINT64_C(1) << least < size)
        least++;
    for (found = least; found < SW_WORKSPACE_SIZES && !workspace->blocks[found];)
        found++;
    if (found == SW_WORKSPACE_SIZES) {
        CUdeviceptr memory = 0;
        sw_cuda_scope scope = sw_cuda_relax_capture();

        status = SW_CU(MemAlloc, &memory, UINT64_C(1) << least);
        sw_cuda_leave(&scope);
        workspace->blocks[found = least] = memory;
    }
    *data = sw_gpu_pointer(workspace->blocks[found]);
    return status;
}

void sw_gpu_workspace_free(sw_gpu_workspace *workspace)
{
    for (int i = 0; i < SW_WORKSPACE_SIZES; i++)
        if (workspace->blocks[i])
            sw_cu.MemFree(workspace->blocks[i]);
}
