"""Models with a ``train_step`` of their own, written once for all three backends."""

import keras
from keras import layers, ops

from .keras_runs import BACKEND, RATE

if BACKEND == "jax":
    import jax
elif BACKEND == "torch":
    import torch
else:
    import tensorflow as tf


class OwnStep(keras.Model):
    """A subclass's ``objectives`` gives (tracker, optimizer, variables, loss function) in turn."""

    def train_step(self, *arguments):
        if BACKEND == "jax":
            return self._stateless_step(*arguments)
        for tracker, optimizer, variables, find_loss in self.objectives(*arguments):
            if BACKEND == "torch":
                self.zero_grad()
                loss = find_loss()
                loss.backward()
                with torch.no_grad():
                    optimizer.apply([variable.value.grad for variable in variables], variables)
            else:
                with tf.GradientTape() as tape:
                    loss = find_loss()
                optimizer.apply_gradients(
                    zip(tape.gradient(loss, variables), variables, strict=True)
                )
            tracker.update_state(loss)
        return {metric.name: metric.result() for metric in self.metrics}

    def _stateless_step(self, state, batch):
        groups = (
            *(self.trainable_variables, self.non_trainable_variables),
            *(self.optimizer.variables, self.metrics_variables),
        )
        known = {id(v): v for group in groups for v in group}
        values = {
            id(v): x for pair in zip(groups, state, strict=True) for v, x in zip(*pair, strict=True)
        }

        def run(function, changed=()):
            given = {**values, **dict(changed)}
            with keras.StatelessScope([(known[key], x) for key, x in given.items()]) as scope:
                result = function()
            return result, {key: scope.get_current_value(known[key]) for key in given}

        for tracker, optimizer, variables, find_loss in self.objectives(batch):
            keys, own = list(map(id, variables)), list(map(id, optimizer.variables))
            weights = [values[key] for key in keys]
            (loss, values), gradients = jax.value_and_grad(
                lambda weights, f=find_loss, k=keys: run(f, zip(k, weights, strict=True)),
                has_aux=True,
            )(weights)
            weights, slots = optimizer.stateless_apply([values[k] for k in own], gradients, weights)
            values.update(zip(keys + own, weights + slots, strict=True))
            _, values = run(lambda t=tracker, value=loss: t.update_state(value))
        logs, _ = run(lambda: {metric.name: metric.result() for metric in self.metrics})
        return logs, tuple([values[id(v)] for v in group] for group in groups)


def mlp(name, *sizes):
    hidden = layers.Dense(sizes[1], activation="tanh", name="hidden")
    return keras.Sequential(
        [keras.Input(sizes[:1]), hidden, layers.Dense(sizes[2], name="out")], name=name
    )


class Vae(OwnStep):
    """It has no ``call``, and takes dict batches."""

    def __init__(self, noise=None, trains=lambda variable: True):
        keras.utils.set_random_seed(1)
        super().__init__()
        self.encoder, self.decoder = mlp("enc", 5, 8, 2), mlp("dec", 2, 8, 5)
        self.seed, self.tracker = keras.random.SeedGenerator(3), keras.metrics.Mean("total_loss")
        self.noise = noise or (lambda shape: keras.random.normal(shape, seed=self.seed))
        self.trains, self.built = trains, True
        self.compile(keras.optimizers.SGD(RATE))
        self.optimizer.build(list(filter(trains, self.trainable_variables)))

    @property
    def metrics(self):
        return [self.tracker]

    def objectives(self, batch):
        def find_loss():
            mean = self.encoder(batch["rows"])
            decoded = self.decoder(mean + 0.1 * self.noise(ops.shape(mean)))
            return ops.mean((decoded - batch["rows"]) ** 2) + 0.01 * ops.mean(mean**2)

        variables = list(filter(self.trains, self.trainable_variables))
        yield self.tracker, self.optimizer, variables, find_loss


class Both(keras.Optimizer):
    """On JAX, ``fit`` carries the state of ``model.optimizer`` alone."""

    def __init__(self, *parts):
        super().__init__(0.0)
        self.parts, self.built = lambda: parts, True

    @property
    def variables(self):
        return [variable for part in self.parts() for variable in part.variables]


class Gan(OwnStep):
    def __init__(self, make_optimizer=lambda: keras.optimizers.SGD(RATE)):
        keras.utils.set_random_seed(1)
        super().__init__()
        self.generator, self.critic = mlp("g", 3, 8, 5), mlp("c", 5, 8, 1)
        self.g_optimizer, self.c_optimizer = make_optimizer(), make_optimizer()
        self.g_optimizer.build(self.generator.trainable_variables)
        self.c_optimizer.build(self.critic.trainable_variables)
        self.g_tracker, self.c_tracker = keras.metrics.Mean("g_loss"), keras.metrics.Mean("c_loss")
        self.seed, self.built = keras.random.SeedGenerator(3), True
        self.compile(Both(self.g_optimizer, self.c_optimizer) if BACKEND == "jax" else "rmsprop")

    @property
    def metrics(self):
        return [self.c_tracker, self.g_tracker]

    def objectives(self, real):
        def judge_fakes():
            noise = keras.random.normal((ops.shape(real)[0], 3), seed=self.seed)
            return self.critic(self.generator(noise))

        def critic_loss():
            return ops.mean(ops.softplus(judge_fakes()) + ops.softplus(-self.critic(real)))

        def generator_loss():
            return ops.mean(ops.softplus(-judge_fakes()))

        yield self.c_tracker, self.c_optimizer, self.critic.trainable_variables, critic_loss
        yield self.g_tracker, self.g_optimizer, self.generator.trainable_variables, generator_loss
