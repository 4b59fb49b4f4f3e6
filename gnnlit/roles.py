"""The base class of gnnlit's extension points, such as decoders, signals and file formats."""

import inspect
from typing import Any, ClassVar, Self

from pydantic.fields import FieldInfo

from gnnlit.errors import GnnlitError
from gnnlit.settings import Settings


class Role:
    """An extension point: a base class with a registry of named subclasses.

    `class Custom(Decoder, name="custom")` registers a subclass, and a class attribute
    `x: int = setting(...)` declares a setting.
    """

    registry: ClassVar[dict[str, Any]]  # subclasses by name; each role defines a separate one
    title: ClassVar[str]  # the role's name in messages
    own_settings: ClassVar[tuple[str, ...]] = ()  # declared by the class or its bases

    def __init_subclass__(cls, name: str | None = None) -> None:
        """Declare the subclass's settings, and register it under `name` if there is one."""
        super().__init_subclass__()
        for setting_name, annotation in inspect.get_annotations(cls).items():
            if isinstance(field := vars(cls).get(setting_name), FieldInfo):
                Settings.declare_setting(setting_name, annotation, field, owner=cls.__name__)
                cls.own_settings += (setting_name,)
                delattr(cls, setting_name)  # `bind_settings` gives each instance the run's value
        if name is not None:
            cls.registry[name] = cls

    @classmethod
    def get_registered_class(cls, name: str) -> type[Self]:
        """Return the subclass registered as `name`, or raise an error that lists the choices."""
        if name not in cls.registry:
            raise GnnlitError(
                f"There is no {cls.title} {name!r}. Choose from {', '.join(cls.registry)}. For a "
                "custom class, pass its file to --plugin, or in Python import that file first."
            )
        return cls.registry[name]

    @classmethod
    def get_selected_names(cls, settings: Settings) -> tuple[str, ...]:
        """Return the registry names that `settings` select for this role."""
        return (getattr(settings, cls.title),)

    def bind_settings(self, settings: Settings) -> None:
        """Copy the values of this class's declared settings to instance attributes."""
        for setting_name in self.own_settings:
            setattr(self, setting_name, getattr(settings, setting_name))
