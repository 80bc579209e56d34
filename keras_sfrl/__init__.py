"""Self-supervised fair representation learning without demographics, for Keras 3."""

import lazy_loader

from keras_sfrl import _hooks

__version__ = "0.8.0"

# The names of `__init__.pyi` load on first use, as frameworks take seconds to.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_hooks.install()
