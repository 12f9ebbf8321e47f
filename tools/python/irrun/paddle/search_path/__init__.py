"""With this folder on its path, Python finds a module `paddle` and a distribution `paddlepaddle`."""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))
