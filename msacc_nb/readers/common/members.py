"""The members of a .pt, .npz or .safetensors file as `Tensor` records."""

from collections.abc import Callable

from msacc_nb.containers.member import Member
from msacc_nb.errors import DumpError, explain
from msacc_nb.readers.common.strays import as_stray
from msacc_nb.tables import Tensor


def members_of(path: str, read: Callable[[str], list[Member]]) -> list[Member]:
    """A file that cannot be read has one member, which says why."""
    try:
        return read(path)
    except (DumpError, OSError) as error:
        return [Member((), None, error=explain(path, error))]


def member_tensor(path: str, member: Member, name: tuple[str, str, int], when: tuple[int, ...]) -> Tensor:
    """`name` is (op, io, slot)."""
    tensor = Tensor(*name, member.form, path, member.offset, when, error=member.error, note=member.note)
    return tensor if member.is_tensor else as_stray(tensor, member.error)
