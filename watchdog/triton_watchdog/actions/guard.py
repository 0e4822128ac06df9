"""Turns a want into a job, if a fresh look shows that it is safe."""

from dataclasses import replace

from triton_watchdog.actions import memory, room
from triton_watchdog.actions.control import Control, ControlError
from triton_watchdog.actions.job import Job, Served
from triton_watchdog.actions.loads import Load
from triton_watchdog.actions.provenance import Provenance
from triton_watchdog.actions.refusal import NotNow, Refusal
from triton_watchdog.actions.scene import Scene
from triton_watchdog.actions.wants import Want
from triton_watchdog.config.daemon import Settings


class Guard:
    def __init__(self, settings: Settings, control: Control, provenance: Provenance) -> None:
        self._settings = settings
        self._control = control
        self._provenance = provenance

    def approve(self, scene: Scene, want: Want, load: Load) -> Job:
        """Raises Refusal or NotNow."""
        model, role = want.model, want.role(scene)
        ensembles = scene.ensembles_over(model)
        self._check_moment(scene, want, ensembles)
        if "sequence_batching" in scene.config(model) and not self._settings.allow_sequence_models:
            fix = "Pass --allow-sequence-models if its clients can start a sequence again."
            raise Refusal("sequences", "it keeps sequences, and those that are open would be lost", fix)
        if not scene.versions(model):
            fix = "Put it in a model repository, or leave it out of --allow-model."
            raise Refusal("not_listed", "it is in no model repository, so it could not be loaded again", fix)
        job = Job(
            want=want,
            time=scene.time,
            server=scene.server_id,
            role=role,
            before=memory.held_for(scene, model, role, on_gpu=want.on_gpu),
            itemised=memory.gpus_are_itemised(scene),
            old_stubs=scene.living_stubs(model),
            served=self._served(scene, model),
            ensembles={name: self._served(scene, name) for name in ensembles},
        )
        return job if want.action == "unload" else self._approve_recycle(scene, job, load)

    def _check_moment(self, scene: Scene, want: Want, ensembles: list[str]) -> None:
        if not scene.is_complete or (want.action == "recycle" and scene.host.server is None):
            raise NotNow
        # Someone else's load takes up room that is not yet accounted for.
        if any(entry.state == "LOADING" for entry in scene.triton.index or ()):
            raise NotNow
        if any(map(scene.in_transition, [want.model, *ensembles])):
            raise NotNow

    def _approve_recycle(self, scene: Scene, job: Job, load: Load) -> Job:
        digest = self._provenance.verify(scene, job.model, load)
        for name, ensemble in job.ensembles.items():
            self._provenance.verify_ensemble(scene, name, ensemble.config, ensemble.versions)
        need = room.second_copy(scene, job.model, load, busy=job.want.is_urgent, on_gpu=job.want.on_gpu)
        grown = load.growth(job.role, job.before) if job.want.series else {}
        job = replace(job, digest=digest, need=need, grown=grown)
        try:
            room.check(scene, job.model, need, self._settings.memory_limit)
        except Refusal as no_room:
            if not self._settings.allow_downtime or job.want.trigger == "unknown_retention":
                raise
            if others := [name for name in job.ensembles if not self._settings.allows(name)]:
                problem = f"{no_room.problem}; an unload would take down `{others[0]}`, which is not allowed"
                raise Refusal("no_room", problem, "Free some memory, or add it to --allow-model.") from None
            return replace(job, unload_first=True)
        return job

    def _served(self, scene: Scene, model: str) -> Served:
        try:
            return Served(self._control.config(model), scene.versions(model))
        except ControlError:
            raise NotNow from None
