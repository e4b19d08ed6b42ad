"""A profile holds what is known of one operator and does not show in its manifests, such as its finalizers.

Each profile is a file in profiles/. From the profile, `adopt` writes what a namespace that opts out has to wait for
(the scope's `drain`), and `audit` finds the namespaces in which the operator has work.
"""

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
    read: Text  # which parts of the operator's source were read to write the profile
    run: Text  # how the operator was run to check the profile
    images: tuple[Text, ...]  # the last path segments of the operator's images, which match in any registry
    objects: tuple[Text, ...] | None = None  # drain.objects, as far as the operator has rights to these kinds
    finalizers: tuple[Text, ...] = ()  # drain.finalizers
    finalizes: tuple[Text, ...] = ()  # the kinds, other than its own, on which the operator puts those finalizers
    notes: tuple[Text, ...] = ()  # warnings for the report

    def runs_in(self, pod: Json) -> bool:
        """Whether a container of the Pod runs one of the operator's images."""
        endings = tuple(f"/{image}" for image in self.images)
        repositories = [_repository(str(container.get("image", ""))) for container in pod["containers"]]
        return any(f"/{repository}".endswith(endings) for repository in repositories)


def _repository(image: str) -> str:
    """Returns an image's name without its tag and digest. A registry's port stays."""
    without_digest = image.partition("@")[0]
    folders, slash, name_and_tag = without_digest.rpartition("/")
    return folders + slash + name_and_tag.partition(":")[0]


@cache
def profiles() -> dict[str, Profile]:
    folder = files("nsgate.deploy.adopt.identify").joinpath("profiles")
    by_name = {}
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        name = file.name.removesuffix(".yaml")
        document = load_document(file.read_bytes(), file.name)
        by_name[name] = validate(Profile, {"name": name, **document.value}, origin_in(document, file.name))
    return by_name


def choose_profile(name: str | None, pods: Collection[Json]) -> Profile | None:
    """Returns the named profile, or else the profile whose images every Pod runs. A bundle of operators gets none."""
    if name == NO_PROFILE:
        return None
    if name is None:
        return _profile_by_images(pods)
    if name not in profiles():
        raise Problem(f"--profile: there is no {quote(name)}; there are {', '.join(profiles())} and {NO_PROFILE}")
    return profiles()[name]


def _profile_by_images(pods: Collection[Json]) -> Profile | None:
    for profile in profiles().values():
        if pods and all(profile.runs_in(pod) for pod in pods):
            return profile
    return None
