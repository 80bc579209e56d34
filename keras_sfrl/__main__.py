import sys

from keras_sfrl.cli.main import main

sys.exit(main())
