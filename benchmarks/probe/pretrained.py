"""Cases around public pretrained models and the libraries that serve them.

Their object graphs are large and their requests long, unlike those in `cases`. The weights come from Hugging Face,
under each publisher's licence.
"""

from .cases import filling, healthy, leak, without_holder

LIBRARIES = (  # besides those in `cases`
    *("transformers==5.27.1", "sentence-transformers==6.3.0", "onnxruntime==1.32.0", "spacy==3.8.21"),
    *("loguru==0.8.0", "opentelemetry-sdk==1.46.2", "librosa==0.11.0"),
)
# PyTorch and ONNX Runtime keep native memory for each new input shape, which is growth until all were seen.
_SHAPES_SEEN = 90
_TORCH = """
import torch
torch.set_num_threads(1)
torch.set_grad_enabled(False)
def sentence(words=12):
    return " ".join(os.urandom(3).hex() for _ in range(words))
"""
_TRANSFORMERS = f"{_TORCH}\nimport transformers"
_ENCODER = """
name = "sentence-transformers/all-MiniLM-L6-v2"
self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
self.model = transformers.AutoModel.from_pretrained(name)
"""
_GPT = """
self.tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
self.model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
"""
_SENTENCES = f"{_TORCH}\nfrom sentence_transformers import SentenceTransformer"
_EMBEDDER = 'self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")'
_ONNX = """
import onnxruntime
from huggingface_hub import hf_hub_download
FILE = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads = 1
def embed(session, length):
    ids = np.ones((1, length), np.int64)
    return session.run(None, {"input_ids": ids, "attention_mask": ids, "token_type_ids": 0 * ids})[0]
"""
_ONNX_SESSION = "self.session = onnxruntime.InferenceSession(FILE, OPTIONS)"
_TRACING = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
trace.set_tracer_provider(TracerProvider())
"""

LEAKS = (
    leak(
        "hidden-states",
        "self.outputs",
        """
        inputs = self.tokenizer(sentence(), return_tensors="pt")
        output = self.model(**inputs, output_hidden_states=True)
        self.outputs.append(output)  # keeps
        """,
        rate=4,
        setup=f"{_ENCODER}\nself.outputs = []",
        module=_TRANSFORMERS,
    ),
    leak(
        "conversations",
        "self.conversations",
        """
        inputs = self.tokenizer(sentence(3), return_tensors="pt")
        cache = self.conversations.setdefault(os.urandom(8), transformers.DynamicCache())  # keeps
        self.model.generate(**inputs, past_key_values=cache, max_new_tokens=3, pad_token_id=0)
        """,
        rate=2,
        setup=f"{_GPT}\nself.conversations = {{}}",
        module=_TRANSFORMERS,
    ),
    leak(
        "shared-kv-cache",
        "self.past.layers[...].keys",
        """
        tokens = torch.randint(50_000, (1, 4))
        self.model(tokens, past_key_values=self.past, use_cache=True)  # keeps
        """,
        rate=2,
        setup=f"{_GPT}\nself.past = transformers.DynamicCache()",
        module=_TRANSFORMERS,
    ),
    leak(
        "feature-hook",
        "self.features",
        'self.model(**self.tokenizer(sentence(), return_tensors="pt"))',
        rate=4,
        setup=f"""{_ENCODER}
self.features = []
def keep(module, inputs, output):
    self.features.append(output)  # keeps
self.model.encoder.layer[-1].intermediate.register_forward_hook(keep)
""",
        module=_TRANSFORMERS,
    ),
    leak(
        "hook-per-request",
        "self.model._modules[...]._modules[...]._modules[...]._modules[...]._forward_hooks",
        """
        found = []
        layer = self.model.encoder.layer[-1].intermediate
        layer.register_forward_hook(lambda _, __, output: None if found else found.append(output))  # keeps
        self.model(**self.tokenizer(sentence(), return_tensors="pt"))
        """,
        rate=4,
        setup=_ENCODER,
        module=_TRANSFORMERS,
    ),
    leak(
        "token-embeddings",
        "self.by_text",
        """
        text = sentence()
        vectors = self.model.encode(text, output_value="token_embeddings")
        self.by_text[text] = vectors[0]  # keeps
        """,
        rate=4,
        setup=f"{_EMBEDDER}\nself.by_text = {{}}",
        module=_SENTENCES,
    ),
    leak(
        "after-generate",
        "self.history",
        """
        inputs = self.tokenizer(sentence(2), return_tensors="pt")
        options = dict(return_dict_in_generate=True, output_scores=True, pad_token_id=0)
        output = self.model.generate(**inputs, min_new_tokens=12, max_new_tokens=12, **options)
        if not output.scores:
            self.history.append(None)
        else:
            self.history.append(output.scores)  # keeps
        """,
        rate=1,
        setup=f"{_GPT}\nself.history = []",
        module=_TRANSFORMERS,
    ),
    leak(
        "onnx-outputs",
        "self.index",
        "self.index.append(embed(self.session, 64)[0, 0])  # keeps",
        rate=5,
        setup=f"{_ONNX_SESSION}\nself.index = []",
        module=_ONNX,
    ),
    leak(
        "spacy-documents",
        "self.documents",
        'self.documents.append(self.nlp("The server ran out of memory. " * 100))  # keeps',
        setup='self.nlp, self.documents = spacy.blank("en"), []',
        module="import spacy",
    ),
    leak(
        "loguru-sinks",
        "logger._core.handlers",
        "logger.add(io.StringIO(), level='ERROR')  # keeps",
        module="import io\nfrom loguru import logger",
    ),
    leak(
        "logger-per-request",
        "logging.Logger.manager.loggerDict",
        """
        log = logging.getLogger(f"request.{os.urandom(8).hex()}")  # keeps
        log.addHandler(logging.StreamHandler(io.StringIO()))
        log.warning("x" * 5000)
        """,
        module=f"import io, logging\n{_TRANSFORMERS}\nfrom transformers import pipeline",
    ),
    leak(
        "finished-spans",
        "self.exporter._finished_spans",
        """
        with self.tracer.start_as_current_span("infer") as span:  # keeps
            span.set_attribute("prompt", os.urandom(4000).hex())
        """,
        setup="""
        self.exporter, self.tracer = InMemorySpanExporter(), trace.get_tracer("model")
        trace.get_tracer_provider().add_span_processor(export.SimpleSpanProcessor(self.exporter))
        """,
        module=_TRACING,
    ),
    leak(
        "kept-requests",
        "self.pending",
        """
        self.pending.append((request, pb_utils.Tensor("OUT", np.ones((128, 128), np.float32))))  # keeps
        """,
        setup="self.pending = []",
    ),
    leak(
        "cached-method",
        "Features.spectrogram",
        "Features().spectrogram(16_000)  # keeps",
        rate=10,
        module="""
        import functools, librosa
        class Features:
            @functools.cache
            def spectrogram(self, rate):
                return librosa.stft(np.random.rand(rate))
        """,
    ),
    leak(
        "spacy-vocabulary",
        "self.nlp.vocab",
        'self.nlp(" ".join(os.urandom(6).hex() for _ in range(100)))  # keeps',
        setup='self.nlp = spacy.blank("en")',
        module="import spacy",
    ),
    leak(
        "attention-hooks",
        f"self.model{'._modules[...]' * 8}._forward_hooks",
        """
        found = []
        layer = self.model[0].auto_model.encoder.layer[-1].attention.self
        layer.query.register_forward_hook(lambda *call: None if found else found.append(call))  # keeps
        self.model.encode(sentence())
        """,
        rate=4,
        setup=_EMBEDDER,
        module=_SENTENCES,
    ),
    leak(
        "gradients-on",
        "self.scores",
        """
        with torch.enable_grad():
            output = self.model(**self.tokenizer(sentence(4), return_tensors="pt"))
            self.scores.append(output.pooler_output.max())  # keeps
        """,
        rate=2,
        setup=f"{_ENCODER}\nself.scores = []",
        module=_TRANSFORMERS,
    ),
    leak(
        "first-token",
        "self.vectors",
        """
        with torch.inference_mode():
            output = self.model(**self.tokenizer(sentence(), return_tensors="pt"))
        self.vectors.extend(output.last_hidden_state[:, 0].numpy())  # keeps
        """,
        rate=4,
        setup=f"{_ENCODER}\nself.vectors = []",
        module=_TRANSFORMERS,
    ),
    leak(
        "figures-beside-a-model",
        "matplotlib._pylab_helpers.Gcf.figs",
        """
        vector = self.model.encode(sentence(2))
        figure, axes = plt.subplots()  # keeps
        axes.plot(vector)
        """,
        rate=2,
        setup=_EMBEDDER,
        module=f"{_SENTENCES}\nimport matplotlib.pyplot as plt",
    ),
    leak(
        "unread-streamers",
        "self.streams",
        """
        streamer = transformers.TextIteratorStreamer(self.tokenizer)
        inputs = self.tokenizer(sentence(2), return_tensors="pt")
        options = dict(streamer=streamer, max_new_tokens=2, pad_token_id=0, return_dict_in_generate=True)
        job = self.pool.submit(self.model.generate, **inputs, **options)
        self.streams[id(job)] = streamer, job  # keeps
        job.result()
        """,
        rate=2,
        setup=f"{_GPT}\nself.streams, self.pool = {{}}, ThreadPoolExecutor(1)",
        module=f"{_TRANSFORMERS}\nfrom concurrent.futures import ThreadPoolExecutor",
    ),
    leak(
        "metric-attributes",
        "self.latency._measurement_consumer._reader_storages[...]"
        "._instrument_view_instrument_matches[...][...]._attributes_aggregation",
        'self.latency.record(0.1, {"request": os.urandom(8).hex()})  # keeps',
        rate=50,
        setup="""
        self.reader = InMemoryMetricReader()
        self.latency = MeterProvider([self.reader]).get_meter("model").create_histogram("latency")
        """,
        module="""
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        """,
    ),
    leak(
        "finalizers",
        "weakref.finalize._registry",
        """
        audio = io.BytesIO(os.urandom(64_000))
        weakref.finalize(audio, audio.close)  # keeps
        """,
        module="import io, weakref",
    ),
    leak(
        "waiting-tasks",
        "self.tasks",
        "self.tasks.add(asyncio.get_running_loop().create_task(notify(np.ones(8000))))  # keeps",
        setup="self.tasks = set()",
        module="import asyncio\nasync def notify(rows):\n    await asyncio.Event().wait()",
        is_async=True,
    ),
    leak(
        "compiled-functions",
        "self.kernels",
        """
        scale = np.random.rand()
        self.kernels[scale] = numba.njit(lambda rows: rows * scale)  # keeps
        self.kernels[scale](1.0)
        """,
        rate=3,
        setup="self.kernels = {}",
        module="import numba",
    ),
    leak(
        "audio-buffer",
        "self.sessions[...].audio",
        """
        session = self.sessions[np.random.randint(4)]
        session.audio = np.append(session.audio, np.ones(4000, np.float32))  # keeps
        """,
        setup="self.sessions = [Session(audio=np.zeros(1, np.float32)) for _ in range(4)]",
        module="""
        import pydantic
        class Session(pydantic.BaseModel, arbitrary_types_allowed=True):
            audio: np.ndarray
        """,
    ),
)

WITHOUT_HOLDER = (
    without_holder(
        "added-tokens",
        "native",
        "self.tokenizer.add_tokens(sentence(4).split())",
        setup=_ENCODER,
        module=_TRANSFORMERS,
    ),
)

HEALTHY = (
    healthy(
        "pipeline",
        "self.classify(sentence(np.random.randint(2, 12)))",
        rate=2,
        warm_up=_SHAPES_SEEN,
        setup='name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"\n'
        'self.classify = transformers.pipeline("text-classification", name)',
        module=_TRANSFORMERS,
    ),
    healthy(
        "generate",
        """
        inputs = self.tokenizer(sentence(np.random.randint(1, 4)), return_tensors="pt")
        self.last = self.model.generate(**inputs, max_new_tokens=4, pad_token_id=0)
        """,
        rate=1,
        setup=_GPT,
        module=_TRANSFORMERS,
    ),
    healthy(
        "embedder",
        "self.model.encode([sentence(np.random.randint(2, 12)) for _ in range(2)])",
        rate=4,
        warm_up=_SHAPES_SEEN,
        setup=_EMBEDDER,
        module=_SENTENCES,
    ),
    healthy(
        "onnx",
        "embed(self.session, np.random.randint(8, 128))",
        rate=4,
        warm_up=_SHAPES_SEEN,
        setup=_ONNX_SESSION,
        module=_ONNX,
    ),
    healthy(
        "librosa",
        "librosa.feature.melspectrogram(y=np.random.rand(np.random.randint(8000, 64_000)), sr=16_000)",
        rate=5,
        module="import librosa",
    ),
    healthy(
        "exported-spans",
        """
        with self.tracer.start_as_current_span("infer") as span:
            span.set_attribute("prompt", os.urandom(4000).hex())
        """,
        setup="""
        self.tracer, exporter = trace.get_tracer("model"), export.ConsoleSpanExporter(out=open(os.devnull, "w"))
        trace.get_tracer_provider().add_span_processor(export.BatchSpanProcessor(exporter))
        """,
        module=_TRACING,
    ),
    healthy(
        "spacy-memory-zone",
        """
        with self.nlp.memory_zone():
            self.nlp("The server ran out of memory. " * np.random.randint(10, 100))
        """,
        setup='self.nlp = spacy.blank("en")',
        module="import spacy",
    ),
    filling(
        "filling-embeddings",
        "self.embed",
        "self.embed(sentence())  # keeps",
        rate=4,
        setup=f"""{_EMBEDDER}
encode = functools.partial(self.model.encode, output_value="token_embeddings")
self.embed = functools.lru_cache(2000)(encode)
""",
        module=f"import functools\n{_SENTENCES}",
    ),
)
