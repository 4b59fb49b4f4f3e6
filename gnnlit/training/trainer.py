"""The training loop, with early stopping on validation MRR."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnnlit.data import KnowledgeGraph
from gnnlit.errors import GnnlitError
from gnnlit.evaluation import RankEvaluator, Scorer, compute_rank_metrics
from gnnlit.features.inputs import Inputs
from gnnlit.kernels import TripleIndex, add_reciprocal_triples
from gnnlit.nn import Encoder, Model, PairTerm
from gnnlit.process import release_freed_memory
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.training.distributed import SINGLE_PROCESS, DistributedContext
from gnnlit.training.full_graph import FullGraphStrategy
from gnnlit.training.recipes import GraphStatistics, resolve_settings
from gnnlit.training.sampled.lazy_adam import LazyAdam
from gnnlit.training.sampled.strategy import SampledStrategy
from gnnlit.training.strategy import TrainingStrategy
from gnnlit.utils.progress import report_progress


class TrainingResult(NamedTuple):
    """A trained model, with the settings and inputs that it was trained on."""

    settings: ResolvedSettings
    inputs: Inputs
    model: Model
    scorer: Scorer
    record: dict[str, Any]  # the training's entries of metrics.json


class Trainer:
    """Trains one model. It reads the graph's `train` and `valid` triples, and never `test`."""

    def __init__(
        self,
        graph: KnowledgeGraph,
        settings: ResolvedSettings,
        vectors: np.ndarray | None = None,
        context: DistributedContext = SINGLE_PROCESS,
        scratch_directory: Path | None = None,
        inputs: Inputs | None = None,
    ) -> None:
        """Encode the graph's literals, and initialise the objective, model and optimizer.

        Args:
            graph: The training and validation triples, and the literals.
            settings: The model and its hyperparameters.
            vectors: Precomputed entity features, of shape [entity_count, vector_dim].
            context: This worker's rank and collectives.
            scratch_directory: Where sampled training offloads tables; by default, the system's
                temporary directory.
            inputs: Model inputs to reuse, instead of encoding `graph` and `vectors`.
        """
        self.settings = settings
        self.context = context
        self.device = torch.device(settings.device)
        self.inputs = _build_inputs(graph, settings, vectors) if inputs is None else inputs
        self.strategy = self._create_strategy(graph, scratch_directory)
        self.objective = self.strategy.objective
        self.valid_count = len(graph.valid)
        self.validator = self._create_validator(graph)
        release_freed_memory()
        with self.seed_epoch(0):
            self.model = self.strategy.create_model().to(self.device)
            self.model.read_inputs(self.inputs)
            for term in self.model.pair_terms:
                term.prepare(self.inputs)
        self._normalise_embeddings()
        self.optimizer = self._create_optimizer()
        self.history: list[dict[str, Any]] = []
        self.best_weights: dict[str, Tensor] = {}

    @property
    def best_epoch(self) -> int:
        """The first epoch with the highest validation MRR; without validation, the latest."""
        validated_records = [record for record in self.history if "valid_mrr" in record]
        if self.validator is None or not validated_records:
            return len(self.history)
        return max(validated_records, key=lambda record: record["valid_mrr"])["epoch"]

    @property
    def validates_on_sample(self) -> bool:
        """Whether validation during training ranks only a sample of the validation split."""
        return 0 < self.settings.validation_triples < self.valid_count

    @property
    def is_finished(self) -> bool:
        """Whether all epochs have run, or `patience` validations have followed the best one."""
        stale_count = sum("valid_mrr" in record for record in self.history[self.best_epoch :])
        return len(self.history) >= self.settings.epochs or stale_count >= self.settings.patience

    def fit(self, on_epoch_end: Callable[[], None] | None = None) -> Model:
        """Train until finished, and return the model with its best epoch's weights, in eval mode.

        Args:
            on_epoch_end: Called after each epoch's validation, as for saving a checkpoint.
        """
        while not self.is_finished:
            self.train_epoch()
            if on_epoch_end is not None:
                on_epoch_end()
            fraction = 1.0 if self.is_finished else len(self.history) / self.settings.epochs
            report_progress(fraction, self.describe_last_epoch())
        if self.best_epoch != len(self.history):
            self.model.load_state_dict(self.best_weights)
        return self.model.eval()

    def train_epoch(self) -> None:
        """Train for one epoch, validate if it is due, and append a record to `history`."""
        epoch = len(self.history) + 1
        start_time = time.perf_counter()
        steps_per_epoch = len(self.objective)
        loss_sum = torch.zeros((), device=self.device)
        self.model.train()
        with self.seed_epoch(epoch):
            for step, batch in enumerate(self.objective, (epoch - 1) * steps_per_epoch):
                completed_fraction = step / (self.settings.epochs * steps_per_epoch)
                self._set_learning_rates(completed_fraction)
                loss_sum += self.train_step(batch)
                report_progress(completed_fraction)
        self.context.broadcast(self.model.buffers())  # batch norm statistics differ by worker
        loss = self.context.all_reduce_sum(loss_sum).item() / steps_per_epoch
        if not math.isfinite(loss):
            raise GnnlitError(
                f"Training diverged in epoch {epoch}: the loss is {loss}. Lower the learning rate."
            )
        previous_seconds = self.history[-1]["seconds"] if self.history else 0.0
        seconds = previous_seconds + time.perf_counter() - start_time
        record = {"epoch": epoch, "seconds": seconds, "loss": loss}
        is_due = epoch % self.settings.validate_every == 0 or epoch == self.settings.epochs
        if self.validator is not None and is_due:
            record["valid_mrr"] = self._compute_validation_mrr(self.validator)
        self.history.append(record)
        if self.best_epoch == epoch:
            self.snapshot_best_weights(self.model.state_dict())

    def train_step(self, batch: Any) -> Tensor:
        """Take one optimizer step on a `batch` of the objective, and return the detached loss.

        The loss stays on the device, so that the host does not synchronise with it.
        """
        loss = self.objective.compute_loss(self.model, batch)
        loss.backward()
        self.context.all_reduce_gradients(self.model.parameters())
        grad = self.model.entities.grad
        updated_rows = grad._indices()[0] if grad is not None and grad.is_sparse else None
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._normalise_embeddings(updated_rows)
        return loss.detach()

    def snapshot_best_weights(self, state_dict: dict[str, Tensor]) -> None:
        """Store a copy of `state_dict` as the weights to restore when training ends."""
        self.best_weights = {
            name: self.strategy.snapshot_weight(name, weight) for name, weight in state_dict.items()
        }

    @torch.no_grad()
    def build_scorer(self) -> Scorer:
        """Encode the entities with the current weights, and return a scorer over them."""
        return self.strategy.build_scorer(self.model)

    @torch.no_grad()
    def finalize(self) -> TrainingResult:
        """Free the optimizer state, and return the result. Only rank 0's has every entity."""
        self.optimizer.state.clear()
        self.best_weights = {}
        release_freed_memory()
        record = {
            "settings": self.settings.model_dump(),
            "workers": self.context.world_size,
            "best_epoch": self.best_epoch,
            "train_seconds": self.history[-1]["seconds"],
            "neighbourhoods": self.inputs.neighbourhoods.describe(),
            "history": self.history,
        }
        scorer = self.strategy.gather_scorer(self.model)
        return TrainingResult(self.settings, self.inputs, self.model, scorer, record)

    def describe_setup(self, memory_bytes: float) -> list[str]:
        """Return status lines on sampled training and the validation sample, where they apply."""
        lines = self.strategy.describe_setup(memory_bytes)
        if self.validates_on_sample:
            lines.append(
                "Validation during training ranks a fixed sample of "
                f"{self.settings.validation_triples:,} of the {self.valid_count:,} valid triples. "
                "The final metrics rank them all."
            )
        return lines

    def describe_last_epoch(self) -> str:
        """Return a progress line with the last epoch's number, loss and any validation MRR."""
        record = self.history[-1]
        line = f"epoch {record['epoch']}/{self.settings.epochs}  loss {record['loss']:.4f}"
        if "valid_mrr" in record:
            line += f"  valid MRR {record['valid_mrr']:.4f}"
        return line

    @contextmanager
    def seed_epoch(self, epoch: int) -> Iterator[None]:
        """Seed PyTorch from (seed, `epoch`) within the block, and restore its state afterwards.

        Each epoch has an independent random stream, so resuming needs no saved generator state.
        """
        seed = int(np.random.SeedSequence([self.settings.seed, epoch]).generate_state(1)[0])
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            # `torch.manual_seed` is slow: it formats a stack trace per unused accelerator type.
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            yield

    def _create_strategy(
        self, graph: KnowledgeGraph, scratch_directory: Path | None
    ) -> TrainingStrategy:
        """Index the training queries, and create the sampled or the full-graph strategy on them."""
        reciprocal_offset = self.settings.get_reciprocal_offset(len(graph.relations))
        queries = TripleIndex.from_triples(
            add_reciprocal_triples(torch.tensor(graph.train), reciprocal_offset)
        )
        if self.settings.sampled:
            return SampledStrategy(
                queries, self.inputs, self.settings, self.context, scratch_directory
            )
        return FullGraphStrategy(queries, self.inputs, self.settings)

    def _create_validator(self, graph: KnowledgeGraph) -> RankEvaluator | None:
        """Create the evaluator of the validation split or its fixed sample; None if it is empty.

        Ranks are filtered by the training triples and by all validation triples.
        """
        if not len(graph.valid):
            return None
        triples = torch.tensor(graph.valid)
        filter_triples = torch.tensor(graph.train)
        if self.validates_on_sample:
            sample_size = self.settings.validation_triples
            order = torch.randperm(len(triples), generator=torch.Generator().manual_seed(0))
            filter_triples = torch.cat([filter_triples, triples[order[sample_size:]]])
            triples = triples[order[:sample_size]]
        reciprocal_offset = self.settings.get_reciprocal_offset(len(graph.relations))
        return RankEvaluator(triples, filter_triples, reciprocal_offset)

    def _create_optimizer(self) -> LazyAdam:
        """Create Adam with one parameter group for the embeddings and one for the dense layers."""
        settings = self.settings
        embeddings, network_parameters = self.model.split_weights()
        groups = [
            {
                "params": embeddings,
                "initial_lr": settings.learning_rate,
                "lr": settings.learning_rate,
                "weight_decay": settings.weight_decay,
            },
            {
                "params": network_parameters,
                "initial_lr": settings.network_learning_rate,
                "lr": settings.network_learning_rate,
                "weight_decay": settings.weight_decay if settings.coupled_decay else 0.0,
            },
        ]
        return LazyAdam(groups, fused=True, decoupled_weight_decay=not settings.coupled_decay)

    def _compute_validation_mrr(self, validator: RankEvaluator) -> float:
        """Return the decoder's filtered MRR, letting the strategy offload Adam's first moment."""
        first_moment = self.optimizer.state[self.model.entities]["exp_avg"]
        with self.strategy.offload_moment(first_moment):
            return compute_rank_metrics(validator.compute_ranks(self.build_scorer()))["mrr"]

    def _normalise_embeddings(self, rows: Tensor | None = None) -> None:
        """If `unit_entities` is set, rescale the entity embeddings (all, or `rows`) to norm 1."""
        if not self.settings.unit_entities:
            return
        table = self.model.entities.detach()
        if rows is None:
            functional.normalize(table, out=table)
        else:
            table[rows] = functional.normalize(table[rows])

    def _set_learning_rates(self, completed_fraction: float) -> None:
        """Apply the schedule: constant, then linear to zero over the final `decay` of training."""
        decay = self.settings.decay
        factor = min(1.0, (1 - completed_fraction) / decay) if decay else 1.0
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * factor


def create_trainer(
    graph: KnowledgeGraph, requested: Settings, vectors: np.ndarray | None = None
) -> Trainer:
    """Resolve `requested` for `graph`, and return a one-process trainer, with no memory check."""
    settings = resolve_settings(requested, GraphStatistics.from_graph(graph, requested))
    return Trainer(graph, settings, vectors)


def _build_inputs(
    graph: KnowledgeGraph, settings: ResolvedSettings, vectors: np.ndarray | None
) -> Inputs:
    """Encode the graph as model inputs, with literal edges only if the encoder passes messages.

    Raises:
        GnnlitError: A reranker or pair term is to be fitted, and there are no validation triples.
    """
    term_classes = map(PairTerm.get_registered_class, PairTerm.get_selected_names(settings))
    has_fitted_terms = not all(term_class.is_jointly_trained for term_class in term_classes)
    if (settings.evidence or has_fitted_terms) and not len(graph.valid):
        raise GnnlitError(
            "The reranker and fitted pair terms are trained on the validation triples, and there "
            "are none. Hold some out, or add --no-evidence."
        )
    if not Encoder.get_registered_class(settings.encoder).passes_messages:
        settings = settings.with_values(neighbourhoods=0)
    return graph.inputs(settings, vectors)
