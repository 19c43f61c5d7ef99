"""Huawei Ascend profiles: the exports of torch_npu, MindSpore and msprof."""
