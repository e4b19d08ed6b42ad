"""Profiles: what is known of an operator that its manifests do not show. Each is a file in profiles/."""

from collections.abc import Collection
from functools import cache
from importlib.resources import files

from nsgate.core.base.errors import Problem, quote
from nsgate.core.base.yamlio import Json
from nsgate.core.model.configfile import load_document
from nsgate.core.model.fields import Model, Text
from nsgate.core.model.validation import origin_in, validate

NO_PROFILE = "none"


class Profile(Model):
    name: Text
    read: Text  # what of the operator's source the profile rests on
    run: Text  # how the operator was run
    images: tuple[Text, ...]  # the ends of its images' repositories, which a mirror keeps
    objects: tuple[Text, ...] | None = None  # drain.objects, as far as the operator has rights to these kinds
    finalizers: tuple[Text, ...] = ()
    finalizes: tuple[Text, ...] = ()  # others' kinds on which it puts those finalizers
    notes: tuple[Text, ...] = ()

    def runs_in(self, pod: Json) -> bool:
        repositories = [_repository(str(container.get("image", ""))) for container in pod["containers"]]
        return any(f"/{repository}".endswith(f"/{image}") for repository in repositories for image in self.images)


def _repository(image: str) -> str:
    folders, slash, last = image.partition("@")[0].rpartition("/")
    return folders + slash + last.partition(":")[0]


@cache
def profiles() -> dict[str, Profile]:
    found = {}
    for file in sorted(
        files("nsgate.deploy.adopt.identify").joinpath("profiles").iterdir(), key=lambda file: file.name
    ):
        name = file.name.removesuffix(".yaml")
        document = load_document(file.read_bytes(), file.name)
        found[name] = validate(Profile, {"name": name, **document.value}, origin_in(document, file.name))
    return found


def choose_profile(name: str | None, pods: Collection[Json]) -> Profile | None:
    """The named profile, or else the one whose images every Pod runs. A bundle of several operators gets none."""
    if name == NO_PROFILE:
        return None
    if name is None:
        fitting = (profile for profile in profiles().values() if pods and all(map(profile.runs_in, pods)))
        return next(fitting, None)
    if name not in profiles():
        raise Problem(f"--profile: there is no {quote(name)}; there are {', '.join(profiles())} and {NO_PROFILE}")
    return profiles()[name]
