from . import augmenters as augmenters
from . import callbacks as callbacks
from . import datasets as datasets
from . import encoders as encoders
from . import plots as plots
from . import tuning as tuning
from .auditing.api import audit as audit
from .auditing.result import Audit as Audit
from .classifier.folds import LabeledFolds as LabeledFolds
from .classifier.publishing import publish as publish
from .comparison.api import compare as compare
from .comparison.learning import learning_curve as learning_curve
from .comparison.result import Comparison as Comparison
from .frames.reading import read_table as read_table
from .images.cache import clear_cache as clear_cache
from .images.classifier import ImageClassifier as ImageClassifier
from .images.folders import read_images as read_images
from .loading import load as load
from .model.fair_model import FairContrastiveModel as FairContrastiveModel
from .model.heads import fit_head as fit_head
from .tables.classifier import TableClassifier as TableClassifier
from .tables.slices import find_slices as find_slices
from .vectors.classifier import VectorClassifier as VectorClassifier

__version__: str
