import paddle
import pytest


@pytest.fixture(autouse=True)
def block_arguments_as_copies(monkeypatch):
    """Paddle's while_loop keeps a reference into a block's arguments while it adds to them. Left so, the export of a
    loop now and then crashes, or saves another value in place of the loop's result."""
    if paddle.__version__.startswith("2."):  # for test_pdmodel.py
        return
    references = paddle.pir.Block.args
    monkeypatch.setattr(paddle.pir.Block, "args", lambda block: [arg._clone() for arg in references(block)])
