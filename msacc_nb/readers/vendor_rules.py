"""The pairing rules that vendors' readers supply, in the order in which they are asked."""

from collections.abc import Callable

from msacc_nb.readers.amct.facts import Quant as Quant
from msacc_nb.readers.amct.facts import QuantFacts
from msacc_nb.readers.amct.rules import Quantisation
from msacc_nb.readers.ge.rules import Fusion, SameOp
from msacc_nb.readers.graphs.mapping import NameMapping, rules_in_yaml
from msacc_nb.readers.graphs.models import Models
from msacc_nb.readers.mindspore.rules import OpNumbers
from msacc_nb.readers.msopprof.rules import KernelOperands
from msacc_nb.readers.msprobe.aligned_calls import AlignedCalls
from msacc_nb.readers.msprobe.mapped_calls import MappedCalls
from msacc_nb.readers.msprobe.rules import AclGraphAgainstEager, AgainstRecording, InferredEdges, ModuleCalls
from msacc_nb.readers.onnx.against_torch.rule import ExportedModules
from msacc_nb.readers.onnx.rules import ValueNames
from msacc_nb.readers.own.rules import ModelInputs
from msacc_nb.readers.pypto.rules import Tiles
from msacc_nb.readers.rules import Rule, Side


def vendor_rules(
    quant: Quant | None, golden_graphs: Models | None, mapping: NameMapping | None, *, is_renamed: bool
) -> Callable[[Side], list[Rule]]:
    """Reads the call's files once. Its result makes the rules for an actual side, which may be respelt in between."""
    facts, mapping_file = QuantFacts(quant), rules_in_yaml(mapping)

    def rules_for(actual: Side) -> list[Rule]:
        inferred_edges, quantisation = InferredEdges(actual), Quantisation(actual, facts, golden_graphs)
        return [
            *([MappedCalls(actual, mapping_file)] if mapping_file else []),
            ValueNames(actual, is_renamed),
            ExportedModules(actual),
            inferred_edges,
            ModuleCalls(actual),
            AclGraphAgainstEager(actual),
            AgainstRecording(actual),
            AlignedCalls(actual),
            ModelInputs(actual),
            OpNumbers(actual),
            Tiles(actual),
            KernelOperands(actual),
            quantisation,
            SameOp(actual),
            Fusion(actual, quantisation.scopes),
        ]

    return rules_for
