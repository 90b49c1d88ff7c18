//! The numbers of the fields that editing touches. <https://github.com/onnx/onnx/blob/main/onnx/onnx.proto>

/// Makes a module for each message.
macro_rules! fields {
    ($($message:ident { $($field:ident = $number:literal),* })*) => {
        $(pub mod $message { $(pub const $field: u32 = $number;)* })*
    };
}

fields! {
    model { IR_VERSION = 1, PRODUCER_NAME = 2, PRODUCER_VERSION = 3, DOMAIN = 4, VERSION = 5, DOC = 6, GRAPH = 7,
        OPSET = 8, METADATA = 14, TRAINING = 20, FUNCTION = 25 }
    function { NAME = 1, NODE = 7, DOMAIN = 10, OVERLOAD = 13 }
    opset { DOMAIN = 1, VERSION = 2 }
    entry { KEY = 1, VALUE = 2 }
    graph { NODE = 1, NAME = 2, INITIALIZER = 5, INPUT = 11, OUTPUT = 12, VALUE_INFO = 13, ANNOTATION = 14, SPARSE = 15 }
    annotation { TENSOR = 1, PARAMETERS = 2 }
    node { INPUT = 1, OUTPUT = 2, NAME = 3, OP = 4, ATTRIBUTE = 5, DOMAIN = 7 }
    attribute { NAME = 1, FLOAT = 2, INT = 3, TEXT = 4, TENSOR = 5, GRAPH = 6, FLOATS = 7, INTS = 8, TEXTS = 9,
        TENSORS = 10, GRAPHS = 11, KIND = 20, SPARSE = 22, SPARSES = 23 }
    tensor { DIMS = 1, DTYPE = 2, FLOATS = 4, NAME = 8, RAW = 9, EXTERNAL = 13, LOCATION = 14 }
    sparse { VALUES = 1, INDICES = 2 }
    info { NAME = 1, TYPE = 2 }
    ty { TENSOR = 1 }
    tensor_type { DTYPE = 1, SHAPE = 2 }
    shape { DIM = 1 }
    dim { VALUE = 1, NAME = 2 }
}

/// The fields in which a tensor may have its elements, or say where they are.
pub const DATA_FIELDS: [u32; 9] = [tensor::FLOATS, 5, 6, 7, tensor::RAW, 10, 11, tensor::EXTERNAL, tensor::LOCATION];
