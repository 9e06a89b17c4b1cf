"""Rewrites stored pickles that name one of our modules as it was called before it moved."""

import io
import pickle
import pickletools

# Only those whose classes or functions can be inside an environment's or a task's state.
MOVED = {
    "lit_dppo.envs.state": "lit_dppo.envs.state.env_state",
    "lit_dppo.envs.vectors": "lit_dppo.checkpoint.migrations.environments",
    "lit_dppo.tasks.anatomy": "lit_dppo.tasks.legged.anatomy",
    "lit_dppo.tasks.quadruped": "lit_dppo.tasks.legged.quadruped",
    "lit_dppo.tasks.robot": "lit_dppo.tasks.legged.robot",
}


def with_modules_renamed(pickles: bytes, moved: dict[str, str] = MOVED) -> bytes:
    """One or more pickles in a row, of protocol 4 or later. Nothing in them is loaded."""
    renames = {_pickled_text(old): _pickled_text(new) for old, new in moved.items()}
    if not any(old in pickles for old in renames):
        return pickles
    file = io.BytesIO(pickles)
    instructions = []
    while file.tell() < len(pickles):
        for opcode, _, start in pickletools.genops(file):
            if opcode.name != "FRAME":  # frames are optional, and their lengths would be wrong
                instruction = pickles[start : file.tell()]
                instructions.append(renames.get(instruction, instruction))
    return b"".join(instructions)


def _pickled_text(text: str) -> bytes:
    return pickle.SHORT_BINUNICODE + bytes([len(text)]) + text.encode()
