"""Has a PP-OCR recogniser take u8 pictures, [N, H, W, 3], and give the best class at each step with its score.

The normalisation then runs on the model's device, and thousands of probabilities for each step stay there.
"""

import numpy as np
from irrun import passes


@passes.before("lower_to_core")
def picture_to_text(program: passes.Program) -> None:
    """puts the normalisation of a picture in front, and an argmax behind"""
    ((name, x),) = program.inputs.items()
    batch, channels, height, width = (extent if isinstance(extent, int) else -1 for extent in x.shape)
    picture = program.add_input("picture", np.uint8, [batch, height, width, channels])
    assert picture.op
    b = picture.op.after()
    planes = b.cast(b.transpose(picture, perm=[0, 3, 1, 2]), dtype=x.dtype)
    x.replace_uses(b.scale(planes, scale=1 / 127.5, bias=-1))
    del program.inputs[name]

    ((name, probabilities),) = program.outputs.items()
    b = program.at_end()
    program.outputs["classes"] = b.argmax(probabilities, axis=-1)
    program.outputs["scores"] = b.max(probabilities, axis=[-1])
    del program.outputs[name]
