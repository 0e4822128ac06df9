"""Models for a real Triton. Each helper passes its other keywords on to `Model`, such as `config="..."`."""

from dataclasses import dataclass

from triton_watchdog.commands.demo.models import Model

__all__ = ["Model", "ensemble", "leaking", "plain", "slow", "streaming"]


def plain(name, **options):
    return Model(name, **options)


def leaking(name, bytes_per_request=64 * 1024, **options):
    """Keeps this much of each request in its stub."""
    return Model(name, on_request=f"self.kept.append(b'x' * {bytes_per_request})", **options)


def slow(name, seconds, **options):
    return Model(name, on_request=f"time.sleep({seconds})", **options)


def streaming(name, responses=20, **options):
    """A decoupled model. On Triton 2.36.0 the server process leaks for each of its responses."""
    return Model(name, responses=responses, **options)


def ensemble(name, *steps, **options):
    """Passes a request through the models with these names, in order."""
    return _Ensemble(name, steps=steps, **options)


@dataclass(frozen=True)
class _Ensemble(Model):
    steps: tuple[str, ...] = ()

    def write(self, repository, version=1):
        super().write(repository, version)
        (repository / self.name / str(version) / "model.py").unlink()

    def config_text(self):
        tensors = ["IN", *(f"after_{index}" for index in range(len(self.steps) - 1)), "OUT"]
        steps = ", ".join(
            f'{{ model_name: "{step}" model_version: -1 input_map {{ key: "IN" value: "{source}" }} '
            f'output_map {{ key: "OUT" value: "{target}" }} }}'
            for step, source, target in zip(self.steps, tensors, tensors[1:], strict=False)
        )
        schedule = f"ensemble_scheduling {{ step [{steps}] }}"
        return "\n".join(['platform: "ensemble"', self.tensors_text(), schedule, self.config, ""])


# By such an input TensorRT-LLM's successor is known.
LLMAPI_INPUT = (
    'input [{ name: "sampling_param_temperature", data_type: TYPE_FP32, dims: [1], optional: true }]'
)
