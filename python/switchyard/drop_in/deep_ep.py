"""With this folder on PYTHONPATH, `import deep_ep` gives switchyard.deep_ep."""

import sys

import switchyard.deep_ep

del sys.modules[__name__]
switchyard.deep_ep.install()
