"""Answers a request as a server would: with TensorFlow, and none of this package.

python serve.py EXPORT REQUEST.npz ANSWER.npz
It runs the graph by the signature's own tensor names, as TensorFlow Serving does.
"""

import sys

import numpy as np

sys.modules["keras_sfrl"] = sys.modules["keras"] = None
import tensorflow as tf  # noqa: E402

for folder, request, answer in np.reshape(sys.argv[1:], (-1, 3)).tolist():
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], folder)
        signature = graph.signature_def["serving_default"]
        feeds = {signature.inputs[k].name: v for k, v in np.load(request).items()}
        outputs = session.run({k: v.name for k, v in signature.outputs.items()}, feeds)
    np.savez(answer, **outputs | {"label": np.array(outputs["label"].tolist())})
