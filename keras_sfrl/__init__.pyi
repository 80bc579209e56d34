from . import augmenters as augmenters
from . import callbacks as callbacks
from . import datasets as datasets
from . import encoders as encoders
from . import plots as plots
from . import tuning as tuning
from .auditing.api import audit as audit
from .auditing.result import Audit as Audit
from .comparison.api import compare as compare
from .comparison.result import Comparison as Comparison
from .frames.reading import read_table as read_table
from .model.fair_model import FairContrastiveModel as FairContrastiveModel
from .model.heads import fit_head as fit_head
from .publishing import publish as publish
from .tables.classifier import TableClassifier as TableClassifier
from .tables.folds import LabeledFolds as LabeledFolds

__version__: str
