"""The public Python interface, which the reference lists. Every other name is internal."""

from typing import NamedTuple


class PublicClass(NamedTuple):
    """A public class and its public members.

    Attributes:
        path: Where to import the class from, as "module:name".
        attributes: The description of each data attribute, which has no docstring.
        members: The methods and properties, which the reference describes by their docstrings.
    """

    path: str
    attributes: dict[str, str]
    members: tuple[str, ...] = ()


MODULES = {
    "gnnlit": (
        "Ablation", "GnnlitError", "KnowledgeGraph", "Run", "Settings", "Signal", "Tuning",
        "ablate", "dgl", "export", "inspect_data", "load_graph", "load_run", "new_links",
        "procedural", "report", "serve", "train", "tune", "update",
    ),
    "gnnlit.data": ("read_literals", "read_triples"),
    "gnnlit.nn": ("setting",),
    "gnnlit.process": ("keep_freed_memory",),
    "gnnlit.procedural": (
        "METHODS", "Matches", "Process", "REPRESENTATIONS", "RuleGraph", "Rules", "Study",
        "aggregate", "embed", "generate_process", "generate_rules", "read_rules", "represent",
        "run_downstream", "run_study", "subgraph", "write_rdf",
    ),
}  # fmt: skip

RESULT_CLASSES = (
    PublicClass(
        "gnnlit:KnowledgeGraph",
        {
            "entities": "The identifier of each entity, by id.",
            "names": "The display name of each entity, by id.",
            "relations": "The identifier of each relation, by id.",
            "train": "The training triples, [T, 3]: head, relation and tail ids.",
            "valid": "The validation triples, [T, 3].",
            "test": "The test triples, [T, 3].",
            "literals": "The entities' numbers, dates, categories and texts.",
            "notes": "Messages about how the source was read.",
            "source": "The name or path of the source.",
            "own_split": "Whether gnnlit generated the split.",
            "own_valid": "Whether gnnlit generated the validation split.",
            "false_triples": "The triples labelled as false, by split.",
            "sample": "The first triples of the source, by name.",
        },
        ("with_valid", "dgl", "inputs", "false_in", "summary"),
    ),
    PublicClass(
        "gnnlit:Run",
        {},
        (
            "path", "settings", "metrics", "entities", "relations", "triples", "learned_from",
            "notes", "measured", "facts", "corrections", "rejected", "scorer", "model", "inputs",
            "stages", "is_ranked", "predict", "known", "predict_many", "score", "explain", "fill",
            "audit", "evaluate", "ranks", "evaluate_relations", "neighbors", "with_entities", "on",
        ),
    ),
    PublicClass("gnnlit:Settings", {}, ("all_fields",)),
    PublicClass("gnnlit.utils.progress:ProgressListener", {}, ("on_status", "on_progress")),
    PublicClass(
        "gnnlit:Ablation",
        {
            "path": "The directory of the study.",
            "seeds": "The seeds of each variant's runs.",
            "table": "The mean metrics of each variant in each group of test triples.",
            "verdict": "The study's conclusions, as text.",
        },
        ("plot", "summary"),
    ),
)  # fmt: skip

PLUGIN_CLASSES = (
    PublicClass(
        "gnnlit.nn.part:Part",
        {
            "registry": "The role's registered classes, by name.",
            "title": "The role's name in messages.",
            "own_settings": "The names of the settings that the class declares.",
        },
        ("dtype", "relation_rows", "embedding", "embeddings", "split_weights"),
    ),
    PublicClass(
        "gnnlit.nn:Sizes",
        {
            "entities": "The number of entities, N.",
            "relations": "The number of relations in both directions, 2R.",
            "literals": "The width of `ndata[\"literals\"]`.",
            "vectors": "The width of `ndata[\"vectors\"]`.",
            "literal_edge_types": "The number of edge types that link entities by their literals.",
            "attributes": "The number of numeric attributes.",
        },
        ("edge_types",),
    ),
    PublicClass(
        "gnnlit.nn:Encoder",
        {
            "passes_messages": "Whether it reads edges. If not, no literal edges are built.",
            "adds_little": "Whether its output is a small residual on its input, so that "
            "training may reuse it for `encode_every` steps.",
        },
        ("new_fusion", "hops"),
    ),
    PublicClass("gnnlit.nn.encoders:Stack", {}),
    PublicClass(
        "gnnlit.nn:Fusion",
        {
            "listens": "The range of edge types that it reads; None if that is unknown.",
            "adds_little": "As for an encoder.",
        },
    ),
    PublicClass(
        "gnnlit.nn:Decoder",
        {
            "parts": "The real components of each coordinate: 2 for complex numbers.",
            "relation_width": "The width of a relation's vector, as a multiple of `dim`.",
            "scores_by_product": "Whether a score is the dot product of query and candidate.",
        },
        (
            "relation_vectors", "invert", "query", "noisy_query", "candidates", "compare",
            "compare_rows", "relation_query", "squared_moduli", "relation_moduli",
        ),
    ),
    PublicClass("gnnlit.nn:DistanceDecoder", {}, ("relation_moduli",)),
    PublicClass(
        "gnnlit.nn:PairTerm",
        {
            "reads_edges": "Whether `read` uses the graph's edges.",
            "reads_literals": "Whether `read` uses the literals.",
        },
        ("read", "prepare", "fit", "on"),
    ),
    PublicClass(
        "gnnlit.evaluation:Scorer",
        {
            "decoder": "The trained decoder.",
            "entities": "The encoder's output, [N, H].",
            "terms": "The pair terms that are added to the decoder's scores.",
        },
        ("score_entities", "score_triples"),
    ),
    PublicClass(
        "gnnlit.evidence:Signal",
        {
            "columns": "The names of the features that `measure` returns.",
            "reads_vectors": "Whether it reads the trained embeddings.",
            "learns_entities": "Whether it is fitted again on a graph of other entities.",
        },
        ("learn", "check_learned", "measure", "propose", "reason"),
    ),
    PublicClass("gnnlit.evidence:Reason", {}),
    PublicClass(
        "gnnlit.data:Format",
        {
            "suffixes": "The file name extensions that it reads.",
            "holds_tables": "Whether it holds tables, rather than a graph.",
            "errors": "The exception types with which its library rejects a file.",
        },
        ("label", "explained", "frame"),
    ),
)  # fmt: skip
