from .adult import load_adult as load_adult
from .folder import from_folder as from_folder
from .folder import read_folder as read_folder
from .pipelines import ImageData as ImageData
from .tfds import from_tfds as from_tfds
