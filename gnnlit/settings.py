"""Typed, validated settings of a run. Model parts and signals declare further ones."""

import difflib
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic.fields import FieldInfo

from gnnlit.errors import GnnlitError

Modality = Literal["numbers", "categories", "text", "vectors"]
SettingsT = TypeVar("SettingsT", bound="Settings")

_STRICT_CONFIG = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
# Arguments of the commands, with whose flags a declared setting would collide.
_RESERVED_NAMES = (
    "data",
    "out",
    "resume",
    "config",
    "vectors",
    "memory",
    "literals",
    "seeds",
    "extra",
)


class DeclaredSetting(NamedTuple):
    """A setting that a model part or a signal has declared."""

    field: FieldInfo
    owner: str  # the name of the declaring class


def setting(default: Any, description: str, **limits: Any) -> Any:
    """Declare a class attribute as a setting.

    Args:
        default: The value if neither the user nor the recipe sets one.
        description: The help text of its flag.
        limits: Constraints of `pydantic.Field`, such as ge=0.
    """
    return Field(default, description=description, **limits)


class ModelSettings(BaseModel):
    """The settings that every model part can read, as `self.settings`."""

    model_config = _STRICT_CONFIG

    protocol: Literal["standard", "undirected"] = setting(
        "standard",
        "Evaluation protocol; undirected is only for comparing with the LiteralE paper's tables.",
    )
    encoder: str = setting("mp", "Entity encoder: mp (message passing), rgcn or lookup.")
    fusion: str = setting(
        "gate", "Fusion of literals into entity embeddings: gate, linear, tanh, edges or none."
    )
    decoder: str = setting(
        "distmult", "Scoring function: distmult, complex, conve, transe, rotate or boxe."
    )
    dim: int = setting(256, "Entity embedding dimension, in real numbers.", ge=2, le=8192)
    reciprocal: bool = setting(
        True, "Learn separate reciprocal relation embeddings for head queries."
    )
    layers: int = setting(1, "Number of layers of the mp and rgcn encoders.", ge=1, le=16)
    init: Literal["identity", "xavier", "normal", "positive"] = setting(
        "identity",
        "Initialisation: tiny embeddings with identity layers, Xavier, N(0, 1) or positive "
        "uniform.",
    )
    dropout: float = setting(
        0.1, "Dropout rate on a query's entity and relation embeddings.", ge=0, lt=1
    )
    precision: Literal["auto", "fp32", "bf16"] = setting(
        "auto", "Precision of matrix products in training; auto selects bf16 where it is fast."
    )

    def get_reciprocal_offset(self, relation_count: int) -> int:
        """Return the offset that is added to a relation ID in a head query.

        It is 0 under the undirected protocol, so that both directions share their answers.
        """
        return 0 if self.protocol == "undirected" else relation_count


class Settings(ModelSettings):
    """The requested model and hyperparameters. The recipe selects each value that is not set."""

    # Extra fields are the declared settings, which `_validate_declared_settings` validates.
    model_config = ConfigDict(extra="allow")
    declared_settings: ClassVar[dict[str, DeclaredSetting]] = {}

    recipe: Literal["default", "fast", "best", "paper"] = setting(
        "default", "Hyperparameter preset, which selects the settings that are not given."
    )

    baseline: Literal["kbln", "mtkgnn"] | None = setting(
        None, "A baseline of the LiteralE paper. It implies the lookup encoder and no fusion."
    )
    terms: tuple[str, ...] = setting(
        (), "Pair terms, such as kbln: functions of (head, tail) added to the decoder's scores."
    )
    evidence: bool = setting(
        True, "Rerank each query's candidates by path, count and literal features (second stage)."
    )
    signals: tuple[str, ...] = setting((), "The reranker's feature groups; by default, all.")
    without_signals: tuple[str, ...] = setting((), "Signals to exclude, such as linked.")
    shortlist: int = setting(
        64, "Number of the decoder's top candidates that are reranked.", ge=1, le=4096
    )
    cases: int = setting(
        16_000, "Maximum number of queries with masked answers that train the reranker.", ge=1
    )
    completeness: float = setting(
        0.82, "Assumed fraction of the true triples that the data records.", gt=0, lt=1
    )
    unit_entities: bool = setting(
        False, "Normalise entity embeddings to unit length after each step."
    )

    modalities: tuple[Modality, ...] = setting(
        get_args(Modality), "Literal types to use: numbers, categories, text, vectors."
    )
    text_model: str | None = setting(
        None, "A sentence-transformers model for text, instead of TF-IDF and SVD."
    )
    named_texts: bool = setting(True, "Prepend each entity's name to its input to the text model.")
    text_dim: int = setting(32, "Dimension of the TF-IDF and SVD text vectors.", ge=1)
    literal_encoding: Literal["quantile", "minmax", "raw"] = setting(
        "quantile",
        "Encoding of numbers: soft quantile bins, min-max scaling as in the paper, or raw values.",
    )
    neighbourhoods: int = setting(
        4, "Maximum number of attribute groups that get nearest-neighbour edges.", ge=0, le=32
    )
    shuffle_literals: bool = setting(
        False, "Permute each attribute's values among the entities that have it."
    )
    presence_only: bool = setting(False, "Replace each attribute's value by a presence indicator.")

    loss: Literal["softmax", "bce", "margin", "softplus", "adversarial"] = setting(
        "softmax", "Loss function. The last three require negative sampling."
    )
    negatives: int = setting(
        0, "Negative samples per triple; 0 scores all entities (1-N training).", ge=0, le=65536
    )
    corruption: Literal["bernoulli", "uniform"] = setting(
        "bernoulli", "How negative sampling chooses between corrupting the head and the tail."
    )
    margin: float = setting(1.0, "Margin of the margin and adversarial losses.", ge=0)
    adversarial_temperature: float = setting(
        1.0, "Self-adversarial temperature; a higher value weights hard negatives more.", ge=0
    )
    label_smoothing: float = setting(
        0.0, "Fraction of each target that is spread uniformly over all entities.", ge=0, lt=1
    )
    regulariser: Literal["dura", "n3", "query", "l2", "l2_relation"] = setting(
        "dura", "Regulariser of a triple's embeddings."
    )
    penalty: float = setting(0.08, "Weight of the regulariser.", ge=0)
    relation_loss: float = setting(0.0, "Weight of the auxiliary relation prediction loss.", ge=0)
    gap_relations: int = setting(
        0, "Maximum number of relations whose loss masks likely false negatives.", ge=0
    )
    answer_weight: float = setting(
        1.0, "A query with n answers has a loss weight of n to this power.", ge=0, le=1
    )
    answer_sampling: float = setting(
        0.75, "A query with n answers is sampled in proportion to n to this power.", ge=0, le=1
    )

    sparse: bool = setting(
        False, "Block-sparse softmax: score a relation's entity clusters, and sample the others."
    )
    encode_every: int = setting(1, "Steps of 1-N training between encoder passes.", ge=1)

    sampled: bool = setting(
        False, "Use neighbour sampling and a sampled softmax; by default, if the graph is large."
    )
    candidates: int = setting(
        1024, "If sparse or sampled: number of shared negative samples per step.", ge=1
    )
    fanout: int = setting(
        4, "If sampled: maximum number of relations sampled per entity.", ge=1, lt=2**31
    )
    fanout_per_relation: int = setting(
        1, "If sampled: maximum number of neighbours sampled per relation.", ge=1, lt=2**31
    )
    hide_batch: bool = setting(
        False, "If sampled: exclude a batch's target edges from message passing."
    )

    learning_rate: float = setting(0.02, "Adam's learning rate for embeddings.", gt=0)
    network_learning_rate: float = setting(0.001, "Adam's learning rate for dense layers.", gt=0)
    weight_decay: float = setting(0.0, "Decoupled weight decay on the embeddings.", ge=0)
    coupled_decay: bool = setting(
        False, "Add the weight decay to every parameter's gradient instead, as plain Adam does."
    )
    decay: float = setting(
        0.5, "Final fraction of training over which the learning rates decay to zero.", ge=0, le=1
    )
    batch_size: int = setting(
        2048, "Queries per step; if sampled or with negatives, triples.", ge=1
    )
    epochs: int = setting(10, "Maximum number of passes over the training queries.", ge=1)
    validate_every: int = setting(1, "Epochs between validations.", ge=1)
    validation_triples: int = setting(
        0, "Size of the fixed sample that is validated during training; 0 uses all.", ge=0
    )
    patience: int = setting(5, "Validations without improvement before early stopping.", ge=1)

    seed: int = setting(0, "Seed of the split, the weights and the batches.", ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "Compute device; auto prefers a GPU that can run the job."
    )

    @classmethod
    def declare_setting(cls, name: str, annotation: Any, field: FieldInfo, owner: str) -> None:
        """Register the setting `name` of the class called `owner`, unless the name is taken.

        A class may declare its setting again, as when a notebook cell is run twice.
        """
        previous = cls.declared_settings.get(name)
        has_other_owner = previous is not None and previous.owner != owner
        if has_other_owner or name in cls.model_fields or name in _RESERVED_NAMES:
            raise GnnlitError(f"{owner} declares the setting {name!r}, which is taken. Rename it.")
        annotated_field = FieldInfo.from_annotated_attribute(annotation, field)
        cls.declared_settings[name] = DeclaredSetting(annotated_field, owner)

    @classmethod
    def all_fields(cls) -> dict[str, FieldInfo]:
        """Return the core settings, and those that imported parts and signals have declared."""
        declared_fields = {name: declared.field for name, declared in cls.declared_settings.items()}
        return cls.model_fields | declared_fields

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validate `values`, and raise a `GnnlitError` that names each invalid setting."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise GnnlitError(" ".join(map(cls._describe_error, error.errors()))) from None

    def get_explicit_values(self) -> dict[str, Any]:
        """Return the values that were set, and not left at their defaults."""
        return self.model_dump(exclude_unset=True)

    def with_values(self, **changes: Any) -> Self:
        """Return a validated copy in which `changes` are explicit values too."""
        return self.convert_to(type(self), changes)

    def convert_to(self, settings_class: type[SettingsT], changes: Mapping[str, Any]) -> SettingsT:
        """Validate the explicit values, updated by `changes`, as an instance of `settings_class`.

        Stored values of plugins that are not imported cannot be validated, and are copied.
        """
        values = self.get_explicit_values() | dict(changes)
        unimported_values = {
            name: values.pop(name)
            for name in self.model_extra or ()
            if name not in self.declared_settings
        }
        return settings_class.from_values(**values).model_copy(update=unimported_values)

    def to_model_settings(self) -> ModelSettings:
        """Return the subset of the settings that all model parts share."""
        return ModelSettings(**self.model_dump(include=set(ModelSettings.model_fields)))

    @property
    def active_modalities(self) -> tuple[Modality, ...]:
        """The literal types that some part of the model reads."""
        if self.fusion != "none":
            return self.modalities
        if (self.baseline or self.terms) and "numbers" in self.modalities:
            return ("numbers",)
        return ()

    def __getattr__(self, name: str) -> Any:
        """Return the default of a declared setting that was not set."""
        if name in self.declared_settings and name not in (self.model_extra or ()):
            return self.declared_settings[name].field.default
        return super().__getattr__(name)  # type: ignore[misc]

    @model_validator(mode="after")
    def _validate_declared_settings(self) -> Self:
        """Validate and coerce the extra fields as declared settings, and reject unknown names."""
        if extra_values := self.model_extra:
            fields: dict[str, Any] = {
                name: (declared.field.annotation, declared.field)
                for name, declared in self.declared_settings.items()
            }
            model_class = create_model("Settings", __config__=_STRICT_CONFIG, **fields)
            extra_values.update(model_class(**extra_values).model_dump(exclude_unset=True))
        return self

    @classmethod
    def _describe_error(cls, details: Mapping[str, Any]) -> str:
        """Format one entry of `ValidationError.errors()`, suggesting a name for an unknown one."""
        name = str(details["loc"][0])
        if details["type"] != "extra_forbidden":
            return f"The setting {name} cannot be {details['input']!r}. {details['msg']}."
        message = f"There is no setting {name!r}."
        if similar_names := difflib.get_close_matches(name, cls.all_fields(), n=1):
            message += f" Did you mean {similar_names[0]!r}?"
        return message


class ResolvedSettings(Settings):
    """The settings of a run after the recipe has fixed every value. No value is "auto"."""

    precision: Literal["fp32", "bf16"] = "fp32"
    device: Literal["cpu", "cuda"] = "cpu"

    @classmethod
    def from_stored(
        cls, values: Mapping[str, Any], plugin_values: Mapping[str, Any] | None = None
    ) -> Self:
        """Rebuild the settings of a saved run. Import `gnnlit.parts` first.

        Args:
            values: Built-in settings. An unknown name raises `GnnlitError`.
            plugin_values: Settings that plugins declared. Those of an imported plugin are
                validated, and the others are kept as they are.
        """
        imported_values = dict(values)
        unimported_values = {}
        for name, value in (plugin_values or {}).items():
            if name in cls.all_fields():
                imported_values[name] = value
            else:
                unimported_values[name] = value
        return cls.from_values(**imported_values).model_copy(update=unimported_values)

    def to_requested(self, **changes: Any) -> Settings:
        """Return a request that sets every value explicitly, with `changes` such as a device."""
        return self.convert_to(Settings, self.model_dump() | changes)
