"""What is known of the files that each served model was loaded from."""

from dataclasses import dataclass, replace

from triton_watchdog.accounting.account import Account
from triton_watchdog.accounting.saved import LOADS_KEY
from triton_watchdog.core.observation import ProcessId
from triton_watchdog.storage.slot import Slot
from triton_watchdog.storage.store import Store


@dataclass(slots=True)
class Proof:
    server: ProcessId | None = None
    number: int = 0  # of the load
    surveyed: bool = False
    digest: str | None = None  # once the files are proven to be the ones that were loaded
    file_bytes: float | None = None
    began: float | None = None  # by the clock that the files' times were set by
    is_trusted: bool = False  # a person vouches for files whose times leave it open


class Proofs:
    def __init__(self, store: Store) -> None:
        self._slot = Slot(store, "actions/files", dict[str, Proof])
        self._saved = self._slot.load()
        # Release 0.1 kept these fields with the loads.
        known = Slot(store, LOADS_KEY, dict[str, Proof]).load() if self._saved is None else self._saved
        self._proofs = {model: replace(one) for model, one in (known or {}).items()}

    def of(self, account: Account, model: str) -> Proof:
        load, proof = account.loads[model], self._proofs.get(model)
        if proof is None or (proof.server, proof.number) != load.identity:
            proof = self._proofs[model] = Proof(*load.identity)
        return proof

    def save(self, account: Account) -> None:
        self._proofs = {model: one for model, one in self._proofs.items() if model in account.loads}
        if self._proofs != self._saved:
            self._slot.save(self._proofs)
            self._saved = {model: replace(one) for model, one in self._proofs.items()}
