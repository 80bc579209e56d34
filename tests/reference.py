"""The method's formulas, spelled out, with one backward pass for each view.

Nothing here comes from the package.
"""

import keras
import numpy as np
from keras import ops


def gradients_one_by_one(function, arrays):
    """The gradient of each entry of `function(arrays)`, stacked for each array."""
    name = keras.backend.backend()
    tensors = [ops.convert_to_tensor(array) for array in arrays]
    if name == "jax":
        import jax

        outputs, backward = jax.vjp(function, tensors)
        rows = [backward(row)[0] for row in np.eye(len(outputs), dtype="float32")]
    elif name == "torch":
        import torch

        outputs = function([tensor.requires_grad_() for tensor in tensors])
        rows = [torch.autograd.grad(o, tensors, retain_graph=True) for o in outputs]
    else:
        import tensorflow as tf

        with tf.GradientTape(persistent=True) as tape:
            tape.watch(tensors)
            outputs = tf.unstack(function(tensors))
        rows = [tape.gradient(output, tensors) for output in outputs]
    return [
        np.stack([ops.convert_to_numpy(gradient) for gradient in column])
        for column in zip(*rows, strict=True)
    ]


def encode(model, weights, x, training):
    others = [v.value for v in model.encoder.non_trainable_variables]
    x = ops.convert_to_tensor(x)
    return model.encoder.stateless_call(weights, others, x, training=training)[0]


def contrastive_losses(z, temperature):
    count = z.shape[0]
    z = z / ops.sqrt(ops.sum(z * z, axis=1, keepdims=True))
    exponentials = ops.exp(ops.matmul(z, ops.transpose(z)) / temperature)
    others = 1 - np.eye(count, dtype="float32")
    pair = np.roll(np.eye(count, dtype="float32"), count // 2, axis=1)

    def total(mask):
        return ops.sum(ops.multiply(exponentials, mask), axis=1)

    return -ops.log(total(pair) / total(others))


def per_view_gradients(model, views):
    def losses(weights):
        z = encode(model, weights, views, training=True)
        z = z if model.projector is None else model.projector(z)
        return contrastive_losses(z, model.temperature)

    return gradients_one_by_one(losses, _weights(model))


def top_k_gradient(model, x, y, k, training=False):
    def loss(weights):
        logits = model.head(encode(model, weights, x, training))
        losses = ops.sparse_categorical_crossentropy(y, logits, from_logits=True)
        return ops.mean(ops.sort(losses)[-k:])[None]

    return [gradient[0] for gradient in gradients_one_by_one(loss, _weights(model))]


def scores(per_view, direction):
    pairs = zip(per_view, direction, strict=True)
    return sum(g.reshape(len(g), -1) @ d.ravel() for g, d in pairs)


def _weights(model):
    return [ops.convert_to_numpy(v).copy() for v in model.encoder.trainable_variables]
