"""Stage 2: where each tensor lies in memory.

Groups are taken in order. Each reads its operands as they lie, and lays its result out as its own
kernel likes it, unless that would cost a reader a copy.
"""

from ....graph.kernel_call import FAULT
from ....graph.query import operand
from ....targets import Cpu
from ..formulas import Formula
from ..match import Matched, groups
from . import fixed, layers, movement, products, recurrence, resampling
from .jobs import PlacedJob
from .state import Layout


def lay_out(matched: Matched, cpu: Cpu) -> list[PlacedJob]:
    """The jobs that compute the groups, with the copies that their layouts call for."""
    layout = Layout(cpu, matched.dataflow, movement.concat_slots(matched.groups, matched.dataflow))
    for group in matched.groups:
        with layout.working_on(group):
            _add_jobs(layout, group)
            for value in group.last.outputs:
                if value in matched.dataflow.exposed:
                    layout.export(value)
    return layout.jobs


def _add_jobs(layout: Layout, group: groups.Group) -> None:
    match group:
        case groups.FormulaGroup():
            layout.compute(group, Formula(layout))
        case groups.MeanOfSums():
            formula = Formula(layout)
            formula.terms[operand(group.main.nodes[0], 0)] = formula.load(layout.views[group.sums])
            layout.compute(group.main, formula)
        case groups.ConvGroup(slides=False):
            layout.add(layers.convolution(layout, group))
        case groups.GatedConv():
            layout.add(layers.gated_convolution(layout, group))
        case groups.ConvGroup() | groups.PoolGroup() | groups.ExpandedWindow():
            layout.add(layers.window(layout, group))
        case groups.SummedWindow():
            layout.add(layers.summed_window(layout, group))
        case groups.DenseGroup():
            layout.add(products.dense(layout, group))
        case groups.MatMulGroup():
            layout.add(products.batched(layout, group))
        case groups.Attention():
            layout.add(products.attention(layout, group))
        case groups.RecurrentGroup():
            recurrence.add_directions(layout, group)
        case groups.ViewGroup():
            movement.add_views(layout, group)
        case groups.ConcatGroup():
            movement.add_concat(layout, group)
        case groups.PadGroup():
            movement.add_padding(layout, group)
        case groups.GatherGroup():
            movement.add_gather(layout, group)
        case groups.GatherElementsGroup():
            movement.add_gather_elements(layout, group)
        case groups.ResampleGroup():
            resampling.add_resampling(layout, group)
        case groups.ScatterGroup():
            fixed.add_scatter(layout, group)
        case groups.LineGroup():
            fixed.add_lines(layout, group)
        case groups.DeterminantGroup():
            fixed.add_determinant(layout, group)
        case groups.BoxGroup():
            fixed.add_boxes(layout, group)
        case groups.CheckGroup():
            layout.view(operand(group.node, 0)).buffer.meta[FAULT] = group.message
        case _:
            raise AssertionError(f"{type(group).__name__} has no layout")
