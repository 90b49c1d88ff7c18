"""Converts an exported program with coremltools. This needs PyTorch.

coremltools has its rules for recurrent layers only under the names that TorchScript gave them, so those are given
their exported names here. It has no rule that an exported program reaches for a branch or a product, so those two are
translated by hand."""

import copy
import logging
import os
import warnings

os.environ["TQDM_DISABLE"] = "1"
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

import coremltools as ct  # noqa: E402
import torch  # noqa: E402
from coremltools.converters.mil import Builder as mb  # noqa: E402
from coremltools.converters.mil.frontend.torch import ops  # noqa: E402
from coremltools.converters.mil.frontend.torch.torch_op_registry import _TORCH_OPS_REGISTRY as RULES  # noqa: E402


@torch.library.custom_op("tests::double_or_negate", mutates_args=())
def double_or_negate(condition: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return x + x if condition else -x


double_or_negate.register_fake(lambda condition, x: torch.empty_like(x))


def branch(context, node) -> None:
    condition, x = ops._get_inputs(context, node)
    result = mb.cond(pred=condition, _true_fn=lambda: mb.add(x=x, y=x), _false_fn=lambda: mb.mul(x=x, y=-1.0))
    context.add(result, node.name)


def product(context, node) -> None:
    x, axis, *keeps_axis = ops._get_inputs(context, node)
    context.add(mb.reduce_prod(x=x, axes=[axis.val], keep_dims=bool(keeps_axis and keeps_axis[0].val)), node.name)


def with_named_results(rule, count: int):
    """An exported node gives one tuple, where a node of TorchScript named each result."""

    def convert(context, node) -> None:
        renamed = copy.copy(node)
        renamed.outputs = [f"{node.name}_result_{index}" for index in range(count)]
        rule(context, renamed)
        context.add(tuple(context[name] for name in renamed.outputs), node.name)

    return convert


for name, rule in {
    "lstm.input": with_named_results(ops.lstm, 3),
    "gru.input": with_named_results(ops.gru, 2),
    "rnn_tanh.input": with_named_results(ops.rnn_tanh, 2),
    "prod.dim_int": product,
    "tests::double_or_negate": branch,
    "double_or_negate": branch,
}.items():
    RULES.set_func_by_name(rule, name)


def converted(program: torch.export.ExportedProgram, ios: int, precision: str, **options) -> ct.models.MLModel:
    model = ct.convert(
        program,
        minimum_deployment_target=getattr(ct.target, f"iOS{ios}"),
        compute_precision=getattr(ct.precision, precision.upper()),
        skip_model_load=True,
        **options,
    )
    # Saving would map this program's ops to their sources, which coremltools cannot do for a loop or a branch.
    model._mil_program = None
    return model
