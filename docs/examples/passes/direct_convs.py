"""Gives each dense 3x3 conv the direct kernel on the CPU, in place of Winograd, and cuDNN on a GPU."""

from irrun import passes


@passes.after("merge_convs")
def direct_convs(program: passes.Program) -> None:
    """chooses the direct kernels for dense 3x3 convs"""
    for conv in program.ops("core.conv"):
        if conv.operands[1].shape[:2] == (3, 3) and conv.attrs["groups"] == 1:
            conv.choose_kernel("conv")  # each choice holds on the devices that its kernel is for
            conv.choose_kernel("cudnn")
