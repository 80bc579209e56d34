"""Differentiation, state and devices: all that the method needs from a framework.

`backend` is the module of Keras's active back end. Each such module has:

- `Derivatives(function, weights, direction=())`: one forward pass of `function`, which
  takes no argument and returns a tuple of tensors, and its derivatives by `weights`.
    - `outputs`: what `function` returned.
    - `pull_back(*cotangents)`: the vector-Jacobian product, one tensor per weight.
    - `tangent`: the Jacobian-vector product of the first output with `direction`,
      which may cover only the leading weights; the others are held fixed.
    - `jacobian(count, chunk_size, reduce)`: the gradient of each entry of the first
      output by the first `count` weights. `reduce` gets one chunk of them at a
      time, and the lists of tensors that it returns are concatenated.
- `recomputed(function, *arguments)`: what that pure function returns, a tensor and a
  list of others. `Derivatives` follows the first, and runs `function` again in place
  of keeping its activations.
- `Snapshot(variables)`, whose `restore_if(condition, variables)` undoes later changes.
- `all_finite(variables)` and `apply_gradients(optimizer, gradients, weights)`.
- `run_step(model, step, *arguments)`: calls `step(data)` for `train_step` or
  `test_step`, given the arguments that Keras passed to either.
- `make_train_function(model, keras_function)`: what `fit` calls for each execution.
  `make_test_function` and `make_predict_function` are alike.
- `make_function(model, function, variables, spreads=False)`: `function`, compiled as
  the model's steps are. It may read and assign `variables`.
- `random_state(seed, of_rows)`: a step's context. It isolates any random state that
  the framework keeps outside Keras, and has the states `of_rows` draw anew for each
  device's rows.
- `compiles_exactly(forward, inputs)`: whether `jit_compile` keeps the tangents of
  `forward(inputs)` right.
- `many_models()`: a context for training many models of one kind.
- `device_name()`.

A training step sees whole batches, however many devices there are:

- `spread(function, x)`: `function(x)`, with each device taking some of the rows. It
  acts in a training step, and in a function made with `spreads=True`.
- `gather(rows)`: in a test step, the rows of all devices.
- `devices(model)`: its `Devices`, or an error if the set-up would change the method.
- `scope(model)`: the context to build and fit in.
- `whole_batches()`: a context in which Keras drops no row, and needs no even batches.
- `process()`: its index and their number. `exchange(numbers)`: those of all, stacked.
"""

import importlib

import keras

from keras_sfrl.backends import gpu_memory

_SUPPORTED = ("tensorflow", "jax", "torch")
_active = keras.backend.backend()
if _active not in _SUPPORTED:
    raise ImportError(
        f"keras-sfrl runs on the Keras back ends {_SUPPORTED}. "
        f"Received: KERAS_BACKEND={_active}"
    )

gpu_memory.share_among_tuners()
backend = importlib.import_module(f"{__name__}.{_active}")
