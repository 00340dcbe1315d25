// The part of the stand-in driver that only CUDA 13's build has. driver.cpp includes it.
#include <fstream>
#include <iterator>
#include <string>

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, const CUgraphEdgeData* edges, size_t count,
                        CUgraphNodeParams* params) {
  return call(API(cuGraphAddNode_v2, node, graph, after, edges, count, params), [&] {
    *node = add_node(graph, {CU_GRAPH_NODE_TYPE_CONDITIONAL, {}, nullptr, {after, after + count}});
    (*node)->body = new CUgraph_st;
    (*node)->turns = params->conditional.handle;
    params->conditional.phGraph_out = &(*node)->body;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec exec, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* params) {
  return call(API(cuGraphExecKernelNodeSetParams_v2, exec, node, params), [&] {
    for (CUgraphNode own : exec->nodes)
      if (own->source == node) own->work.kernel = params->func;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID, CUkernelNodeAttrValue* value) {
  return value->deviceUpdatableKernelNode.deviceUpdatable = node->work.kernel->updatable, CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params) { return *params = {node->work.kernel}, CUDA_SUCCESS; }
CUresult cuFuncGetName(const char** name, CUfunction kernel) { return *name = kernel->name, CUDA_SUCCESS; }
CUresult cuKernelGetName(const char**, CUkernel) { return CUDA_ERROR_INVALID_HANDLE; }
CUresult cuKernelGetParamInfo(CUkernel, size_t, size_t*, size_t*) { return CUDA_ERROR_INVALID_HANDLE; }

CUresult cuFuncGetParamInfo(CUfunction kernel, size_t index, size_t* offset, size_t* bytes) {
  if (!kernel->parameter_bytes) return CUDA_ERROR_NOT_SUPPORTED;
  return *bytes = kernel->parameter_bytes, *offset = index * *bytes, index < 3 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleLoad(CUmodule*, const char* path) {
  std::ifstream file(path);
  std::string cubin(std::istreambuf_iterator<char>(file), {});
  CUpti_ModuleResourceData module = {1, cubin.size(), cubin.data()};
  CUpti_ResourceData data = {context, {}, &module};
  return notify(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED, &data), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) { return context_ids[device] += 2, resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING), CUDA_SUCCESS; }

CUresult cuMemAllocAsync(CUdeviceptr*, size_t bytes, CUstream stream) {
  return run(stream, {.kind = CUPTI_ACTIVITY_KIND_MEMORY2, .bytes = bytes, .from_pool = true});
}

// The function runs at once, and twice if it is captured, as in two launches of its graph.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* argument) {
  return call(API(cuLaunchHostFunc, stream, function, argument), [&] {
    auto given = *static_cast<const cuLaunchHostFunc_params*>(parameters);
    for (int runs = stream->stuck ? 0 : stream->capturing ? 2 : 1; runs > 0; runs--) given.fn(given.userData);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback function, void* argument, unsigned flags) {
  return call(API(cuStreamAddCallback, stream, function, argument, flags), [&] {
    auto given = *static_cast<const cuStreamAddCallback_params*>(parameters);
    return given.callback(stream, CUDA_SUCCESS, given.userData), CUDA_SUCCESS;
  });
}

CUresult cuMemcpy3DBatchAsync(size_t count, CUDA_MEMCPY3D_BATCH_OP* copies, unsigned long long flags, CUstream stream) {
  return call(API(cuMemcpy3DBatchAsync_v2, count, copies, flags, stream), [&] {
    for (auto* copy = copies; copy < copies + count; copy++)
      run(stream, {CUPTI_ACTIVITY_KIND_MEMCPY, nullptr, copy->extent.width * copy->extent.height * copy->extent.depth});
    return CUDA_SUCCESS;
  });
}

CUresult cuMemBatchDecompressAsync(CUmemDecompressParams* list, size_t count, unsigned flags, size_t* failed, CUstream stream) {
  return call(API(cuMemBatchDecompressAsync, list, count, flags, failed, stream), [&] {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) bytes += list[i].srcNumBytes;
    return run(stream, {CUPTI_ACTIVITY_KIND_MEM_DECOMPRESS, nullptr, bytes});
  });
}
