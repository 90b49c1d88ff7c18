//! What Python would do with each global that a pickle names.

use crate::{ElementType, numpy};

/// What loading a pickle in Python risks because of one global.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// It is known to do no more than build a tensor, a number or a container.
    Data,
    /// Python would import it and run its code, whatever that does. A model's class is such.
    Code,
    /// It runs commands or any code, or reaches files or the network.
    Dangerous,
}

const DATA_BUILTINS: &str = "set frozenset list dict tuple bytes bytearray complex int long float bool str slice range";
const DATA_GLOBALS: &str = "collections.OrderedDict collections.Counter collections.defaultdict collections.deque \
    _codecs.encode numpy.dtype numpy.ndarray torch.Size torch.Tensor torch.device torch.nn.parameter.Parameter \
    torch.serialization._get_layout torch._tensor._rebuild_from_type_v2 \
    torch.per_tensor_affine torch.per_tensor_symmetric torch.per_channel_affine torch.per_channel_symmetric \
    torch.per_channel_affine_float_qparams \
    torch.jit._pickle.build_intlist torch.jit._pickle.build_doublelist torch.jit._pickle.build_boollist \
    torch.jit._pickle.build_tensorlist torch.jit._pickle.restore_type_tag";
/// Each comes after `torch._utils._rebuild_`.
const REBUILDERS: &str = "tensor tensor_v2 tensor_v3 qtensor parameter parameter_with_state sparse_tensor nested_tensor \
    meta_tensor_no_storage wrapper_subclass device_tensor_from_numpy device_tensor_from_cpu_tensor";
const NUMPY_REBUILDERS: &str = "multiarray.scalar multiarray._reconstruct numeric._frombuffer";

const DANGEROUS_BUILTINS: &str =
    "eval exec execfile compile open file apply input breakpoint getattr setattr delattr globals vars __import__";
const DANGEROUS_MODULES: &str = "os posix nt sys subprocess commands pty shutil socket ssl http httplib urllib urllib2 \
    requests webbrowser runpy importlib imp pkgutil pydoc ctypes marshal types code pdb bdb timeit cProfile profile \
    pickle _pickle cPickle dill cloudpickle joblib operator _operator asyncio multiprocessing pip venv";
/// These load another pickle, or a library.
const DANGEROUS_GLOBALS: &str = "torch.load torch.serialization.load torch.storage._load_from_bytes torch.hub.load \
    torch.ops.load_library numpy.load";

fn is_among(name: &str, names: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

impl Risk {
    /// The risk of a global that is written as `module.name`. Only a known one is taken for data.
    pub fn of(global: &str) -> Self {
        let (module, name) = global.split_once('.').unwrap_or_default();
        let is_builtin = matches!(module, "builtins" | "__builtin__");
        let is_data = is_among(global, DATA_GLOBALS)
            || (is_builtin && is_among(name, DATA_BUILTINS))
            || (module == "torch" && ElementType::named(name).is_some())
            || ElementType::of_storage_class(global).is_some()
            || global.strip_prefix("torch._utils._rebuild_").is_some_and(|name| is_among(name, REBUILDERS))
            || numpy::core_function(global).is_some_and(|name| is_among(name, NUMPY_REBUILDERS));
        let is_dangerous = is_among(module, DANGEROUS_MODULES)
            || is_among(global, DANGEROUS_GLOBALS)
            || (is_builtin && is_among(name.split('.').next().unwrap_or_default(), DANGEROUS_BUILTINS));
        match (is_data, is_dangerous) {
            (true, _) => Self::Data,
            (_, true) => Self::Dangerous,
            _ => Self::Code,
        }
    }
}
