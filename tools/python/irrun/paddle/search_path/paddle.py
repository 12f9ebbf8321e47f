"""What `import paddle` finds under `python -m irrun.paddle`, in child processes too."""

import sys

from irrun.paddle._modules import become_paddle

become_paddle(sys.modules[__name__])
