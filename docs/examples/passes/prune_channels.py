"""Drops the weaker half of a conv's channels, where only a bias, a batch norm and activations lead to the next conv."""

import numpy as np
from irrun import passes

PER_CHANNEL = {f"pd_op.{name}" for name in ("add", "batch_norm_", "relu", "relu6", "hardswish", "swish")}


def is_plain_conv(op: passes.Op) -> bool:
    fits = op.name == "pd_op.conv2d" and op.attrs["groups"] == 1 and op.attrs["data_format"] == "NCHW"
    return fits and op.operands[1].is_constant


@passes.pattern("pd_op.conv2d", once=True)
def prune_channels(b: passes.Builder, conv: passes.Op) -> bool:
    """drops the channels of a conv whose filters are smallest"""
    if not is_plain_conv(conv):
        return b.decline("it is not a dense conv in NCHW with constant weights")
    strengths = np.abs(conv.operands[1].data).sum(axis=(1, 2, 3))
    kept = np.sort(np.argsort(strengths)[len(strengths) // 2 :])
    edits, op = [(conv, 1, conv.operands[1].data[kept])], conv
    while len(users := op.result.users) == 1 and users[0].name in PER_CHANNEL and users[0].operands[0] == op.result:
        op = users[0]
        for index, operand in enumerate(op.operands[1:], 1):
            source = operand.op.operands[0] if operand and operand.op and "reshape" in operand.op.name else operand
            if not (source and source.is_constant) or (op.name == "pd_op.add" and operand.shape[-2:] != (1, 1)):
                return b.decline(f"{op.name} takes something other than a constant for each channel")
            data = np.broadcast_to(source.data.ravel(), strengths.shape)[kept]
            edits.append((op, index, data.reshape(1, -1, 1, 1) if op.name == "pd_op.add" else data))
    if len(users) != 1 or not is_plain_conv(users[0]):
        return b.decline("its channels do not go to one dense conv alone")
    for op, index, data in [*edits, (users[0], 1, users[0].operands[1].data[:, kept])]:
        op.operands[index] = data  # a new constant, since other ops may share the old one
    return True
