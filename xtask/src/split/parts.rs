//! The parts of the engine and of the UI, and the modules that are pinned to each.
//!
//! After a build, `engine-parts.txt` and `ui-parts.txt` beside the linked wasm list where each function went.

pub const UI_PARTS: &[Listed] = &[
    Listed { name: "main", needs: &[], pins: "" },
    // The UI runs on the page's thread, which must not wait for a part. So only such functions are pinned as are called
    // once their part is there. All that only they use follows them.
    Listed { name: "card", needs: &[], pins: "ui::workspace::card" },
    Listed { name: "convert", needs: &["card"], pins: "ui::workspace::sheets" },
    Listed {
        name: "sheets",
        needs: &["convert"],
        pins: "ui::workspace::further_sheets ui::panels::convert::{app,quantizing}",
    },
    Listed { name: "language", needs: &["sheets"], pins: "ui::panels::language::entry" },
    Listed { name: "edit", needs: &["convert"], pins: "ui::editor::{entry,making::make}" },
    Listed { name: "checkpoint", needs: &["convert"], pins: "ui::checkpoint::entry" },
];

/// Each comes after all that it needs. The crates under `core/formats` get further parts without being listed.
pub const ENGINE_PARTS: &[Listed] = &[
    // Each opening calls this, and the rest of its module is seldom needed.
    Listed { name: "main", needs: &[], pins: "<tensorlathe_core::model::Model>::check_pins" },
    // This and `uncommon` get what only the parts outside `USUAL_PARTS` share, which would otherwise be in `main` or in `common`.
    Listed { name: "seldom", needs: &[], pins: "" },
    // Inspecting an ONNX or a TFLite model takes some of these, and each stands alone.
    Listed {
        name: "view",
        needs: &[],
        pins: "tensorlathe_edit::edited::is_editable tensorlathe_view engine::inspector",
    },
    Listed { name: "folding", needs: &[], pins: "tensorlathe_cpu::run" },
    Listed { name: "reductions", needs: &["folding"], pins: "tensorlathe_cpu::{movement::resize,reduce}" },
    Listed { name: "scaling", needs: &["folding"], pins: "tensorlathe_cpu::quantize" },
    Listed {
        name: "strings",
        needs: &[],
        pins: "tensorlathe_cpu::strings tensorlathe_ir::types::strings tensorlathe_tflite::hash_tables",
    },
    Listed { name: "bundles", needs: &[], pins: "tensorlathe_core::formats::bundle" },
    Listed { name: "trees", needs: &["view"], pins: "tensorlathe_view::decision_tree" },
    // These three are seldom called, and are mostly tables that gzip cannot pack.
    Listed { name: "checksums", needs: &[], pins: "crc32fast" },
    Listed { name: "unicode", needs: &[], pins: "core::unicode::unicode_data <str>::to_lowercase" },
    Listed {
        name: "digits",
        needs: &[],
        pins: "core::num::dec2flt::{decimal_seq,lemire,slow} serde_json::lexical::{bhcomp,bignum,math} zmij \
            compiler_builtins::math::libm_math::rem_pio2_large core::num::flt2dec::strategy::dragon",
    },
    Listed { name: "zip", needs: &[], pins: "zip::{extra_fields,format,read::magic_finder,read::zip_archive,types}" },
    Listed { name: "archives", needs: &[], pins: "tensorlathe_files::archive::unpacked typed_path" },
    Listed { name: "inflate", needs: &[], pins: "flate2 zlib_rs" },
    Listed {
        name: "control-flow",
        needs: &[],
        pins: "tensorlathe_builder::{control,inline,list} tensorlathe_format::lower::region",
    },
    Listed { name: "recurrent", needs: &["control-flow"], pins: "tensorlathe_builder::recurrent" },
    Listed {
        name: "rare-ops",
        needs: &[],
        pins: "tensorlathe_builder::{bits,boxes,complex,einsum,fourier,images,lookup,resample,sampling,special,update}",
    },
    Listed {
        name: "onnx-control-flow",
        needs: &[],
        pins: "tensorlathe_onnx::{lower_control,lower_recurrent,lower_sequence}",
    },
    Listed { name: "input-options", needs: &[], pins: "tensorlathe_core::model::{entries,input_types,named_sizes}" },
    Listed { name: "block-codes", needs: &[], pins: "tensorlathe_ir::prim::block_codes" },
    Listed {
        name: "attention",
        needs: &[],
        pins: "tensorlathe_builder::transformer:: tensorlathe_ir::prim::transformer",
    },
    Listed { name: "formulas", needs: &[], pins: "tensorlathe_builder::transformer_formulas" },
    Listed { name: "search", needs: &[], pins: "tensorlathe_builder::{distinct,search}" },
    Listed { name: "onnx-search", needs: &["search"], pins: "tensorlathe_onnx::lower_search" },
    Listed { name: "onnx-classical", needs: &[], pins: "tensorlathe_onnx::{lower_ml,ml_forest}" },
    Listed { name: "onnx-functions", needs: &[], pins: "tensorlathe_onnx::functions" },
    Listed { name: "onnx-quantized", needs: &[], pins: "tensorlathe_onnx::lower_quantized" },
    Listed { name: "onnx-resize", needs: &[], pins: "tensorlathe_onnx::lower_resize" },
    Listed { name: "onnx-blocks", needs: &[], pins: "tensorlathe_onnx::lower_blocks" },
    Listed {
        name: "onnx-rare-ops",
        needs: &[],
        pins: "tensorlathe_onnx::{lower_attention,lower_contrib,lower_grouped,lower_linear_attention} \
            tensorlathe_onnx::{lower_images,lower_sampling,lower_signal}",
    },
    Listed {
        name: "tflite-rare-ops",
        needs: &[],
        pins: "tensorlathe_tflite::{custom,lower_extra} \
            tensorlathe_tensorflow_ops::common::{linear,search}",
    },
    Listed { name: "tflite-recurrent", needs: &[], pins: "tensorlathe_tflite::{lower_lstm,lower_recurrent}" },
    // Each format that uses a shared crate needs this, so it also gets those crates' tables of rules.
    Listed {
        name: "shared-rules",
        needs: &[],
        pins: "tensorlathe_tensorflow_ops::{common::tensors,variables,vocabulary} \
            tensorlathe_tensorflow_ops::lower_state::{handle,read,write}",
    },
    // This gets what PyTorch's reader shares with the parts below, so that it does without the rest of `common`.
    Listed { name: "basics", needs: &[], pins: "tensorlathe_pickle::{element,stored}" },
    Listed { name: "pytorch", needs: &["basics"], pins: "tensorlathe_pytorch" },
    // A convolutional network needs none of these.
    Listed {
        name: "pytorch-more-ops",
        needs: &["pytorch"],
        pins: "tensorlathe_pytorch::{lower_attention,lower_creation,lower_indexing,lower_resize,lower_scatter,lower_writes} \
            tensorlathe_pytorch::lower_views::{diagonal,move_axes,tensor_split,unfold} tensorlathe_pytorch::lower_pool::unpool \
            tensorlathe_pytorch::lower_reduce::{differences,variance_and_mean,vector_or_matrix_norm} \
            tensorlathe_pytorch::{lower_arithmetic::is_close,lower_copies::roll}",
    },
    Listed { name: "pytorch-sizes", needs: &["pytorch"], pins: "tensorlathe_pytorch::{expression,lower_symbolic}" },
    Listed { name: "pytorch-rare-ops", needs: &["pytorch"], pins: "tensorlathe_pytorch::{lower_control,lower_rare}" },
    // It gets what several of the parts below use, and the main module then need not hold. An edit drops a run's session.
    Listed { name: "common", needs: &["basics"], pins: "engine::open::reedit" },
    Listed { name: "uncommon", needs: &["common", "seldom"], pins: "" },
    Listed { name: "openvino", needs: &["common"], pins: "tensorlathe_openvino" },
    Listed { name: "openvino-rare-ops", needs: &["openvino"], pins: "tensorlathe_openvino::lower_rare" },
    Listed { name: "coreml", needs: &["common"], pins: "tensorlathe_coreml" },
    Listed { name: "coreml-network", needs: &["coreml"], pins: "tensorlathe_coreml::network" },
    Listed { name: "plan", needs: &["common"], pins: "tensorlathe_core::model::plan" },
    Listed {
        name: "view-details",
        needs: &["view", "plan"],
        pins: "tensorlathe_view::{costs,describe::describe,describe::line_,detail,devices,encodings,selection,weights} \
            tensorlathe_web::colouring engine::{cluster,open::inspect}",
    },
    Listed { name: "pairing", needs: &["common", "folding"], pins: "tensorlathe_core::products" },
    Listed { name: "diff", needs: &["view-details", "pairing"], pins: "tensorlathe_view::{diff,matching}" },
    // Folding a matmul takes only this much of the kernels.
    Listed { name: "products", needs: &["folding"], pins: "tensorlathe_cpu::{geometry,linear,packed}" },
    Listed { name: "kernels", needs: &["products"], pins: "tensorlathe_cpu::{conv,layers,run::run_task,search}" },
    Listed { name: "winograd", needs: &["products"], pins: "tensorlathe_cpu::winograd::convolve" },
    Listed { name: "search-kernels", needs: &["products"], pins: "tensorlathe_cpu::search::{suppress,top_k}" },
    Listed { name: "attention-kernels", needs: &["products"], pins: "tensorlathe_cpu::{attention,transformer}" },
    Listed {
        name: "block-kernels",
        needs: &["products"],
        pins: "tensorlathe_cpu::{blocks::pack,hybrid::round,table::gather_columns}",
    },
    Listed { name: "integer-kernels", needs: &["kernels"], pins: "tensorlathe_cpu::integer::{pack,run}" },
    Listed {
        name: "passes",
        needs: &["common", "folding"],
        pins: "tensorlathe_passes tensorlathe_ir::prim::fused tensorlathe_tensorflow_ops::common::legalize",
    },
    Listed {
        name: "transformers",
        needs: &["passes", "formulas"],
        pins: "tensorlathe_passes::transformer::{decompose,recognize}",
    },
    Listed {
        name: "list-passes",
        needs: &["passes"],
        pins: "tensorlathe_passes::{lists,native::cells,native::gates,native::recurrent}",
    },
    Listed {
        name: "rare-passes",
        needs: &["passes"],
        pins: "tensorlathe_passes::{cache_scatter,fft,pictures,widen} tensorlathe_passes::decompose::resize::resize_by_gathering",
    },
    Listed { name: "integer-passes", needs: &["passes"], pins: "tensorlathe_passes::integer" },
    Listed {
        name: "run",
        needs: &["passes", "kernels"],
        pins: "tensorlathe_runtime tensorlathe_core::model::{run,sample} engine::run",
    },
    Listed { name: "state", needs: &["run"], pins: "tensorlathe_runtime::cache" },
    Listed {
        name: "timing",
        needs: &["run"],
        pins: "tensorlathe_core::model::{profile,run_steps} engine::run::time_nodes",
    },
    Listed { name: "gpu", needs: &["common", "folding"], pins: "tensorlathe_gpu wgpu engine::gpu" },
    Listed { name: "integer-shaders", needs: &["gpu"], pins: "tensorlathe_gpu::kernels::integer" },
    Listed {
        name: "convert",
        needs: &["passes"],
        pins: "tensorlathe_core::convert tensorlathe_format::{draft,raise} engine::convert",
    },
    Listed {
        name: "snippets",
        needs: &["convert"],
        pins: "tensorlathe_core::model::snippets tensorlathe_format::snippet engine::snippets \
            tensorlathe_onnx::target_snippets tensorlathe_tflite::target_snippets",
    },
    Listed {
        name: "tflite-metadata",
        needs: &["convert"],
        pins: "tensorlathe_tflite::{write_detection,write_metadata,write_zip::add_labels}",
    },
    Listed {
        name: "tflite-integers",
        needs: &["convert"],
        pins: "tensorlathe_tflite::{legalize_hybrid::pin_ranges,raise_blocks,raise_integer}",
    },
    Listed {
        name: "tflite-rare-forms",
        needs: &["convert"],
        pins: "tensorlathe_tflite::{legalize_cache,legalize_doubles,legalize_strings,legalize_suppression}",
    },
    Listed {
        name: "onnx-attention",
        needs: &["convert"],
        pins: "tensorlathe_onnx::{legalize_attention,legalize_heads,legalize_transformer}",
    },
    Listed { name: "onnx-loops", needs: &["convert"], pins: "tensorlathe_onnx::{raise_fused,raise_many}" },
    Listed { name: "micro", needs: &["convert"], pins: "tensorlathe_tflite::target_micro" },
    Listed {
        name: "devices",
        needs: &["convert"],
        pins: "tensorlathe_tflite::{legalize_profile,legalize_tables,raise_lean,target_profiles} \
            tensorlathe_core::convert::{fit,fixed_sizes,origins} \
            engine::fit",
    },
    Listed { name: "check", needs: &["run", "pairing"], pins: "tensorlathe_core::{check,model::trace} engine::check" },
    Listed { name: "faults", needs: &["check"], pins: "tensorlathe_core::check::{audit,comparison,divergence}" },
    Listed { name: "autodiff", needs: &["passes"], pins: "tensorlathe_autodiff" },
    Listed {
        name: "data",
        needs: &["common"],
        pins: "tensorlathe_data npyz tensorlathe_core::model::scaling engine::scaling",
    },
    Listed { name: "edit", needs: &["data"], pins: "tensorlathe_edit tensorlathe_tree engine::editing" },
    Listed { name: "onnx-tree", needs: &["edit"], pins: "tensorlathe_onnx::tree" },
    Listed { name: "tflite-tree", needs: &["edit"], pins: "tensorlathe_tflite::tree" },
    Listed { name: "tensorflow-tree", needs: &["edit"], pins: "tensorlathe_tensorflow::tree" },
    Listed { name: "pictures", needs: &["data"], pins: "tensorlathe_data::{images,pixels} image zune_jpeg" },
    Listed { name: "sound", needs: &["data"], pins: "tensorlathe_data::sound hound" },
    Listed { name: "rounding", needs: &["run"], pins: "tensorlathe_rounding" },
    Listed {
        name: "quantize",
        needs: &["convert", "check", "data", "rounding"],
        pins: "tensorlathe_quantize tensorlathe_core::convert::quantize engine::quantize",
    },
    Listed { name: "debug", needs: &["check", "data"], pins: "tensorlathe_debug engine::trying" },
    // What the readers of language models share stays among these, and so out of `common`.
    Listed { name: "weight-files", needs: &["common"], pins: "tensorlathe_weight_files" },
    Listed {
        name: "architectures",
        needs: &["weight-files"],
        pins: "tensorlathe_architectures tensorlathe_language::encoders engine::summary",
    },
    Listed { name: "hub", needs: &["architectures"], pins: "tensorlathe_hub" },
    Listed { name: "gguf", needs: &["architectures"], pins: "tensorlathe_gguf" },
    Listed { name: "vocabulary", needs: &["run", "architectures"], pins: "tensorlathe_vocabulary" },
    Listed {
        name: "tokenizer",
        needs: &["vocabulary"],
        pins: "tensorlathe_language::tokenizer tokenizers tk_convert tk_encode tk_serialize engine::sentences",
    },
    Listed { name: "generate", needs: &["tokenizer"], pins: "tensorlathe_language::generate engine::generate" },
    Listed {
        name: "template",
        needs: &["tokenizer"],
        pins: "tensorlathe_language::template minijinja minijinja_contrib",
    },
    Listed { name: "text-check", needs: &["tokenizer"], pins: "tensorlathe_language::divergence engine::check_text" },
    Listed { name: "language-convert", needs: &["vocabulary", "convert", "gguf"], pins: "engine::convert_language" },
    Listed { name: "gguf-target", needs: &["language-convert"], pins: "tensorlathe_gguf::{target,write}" },
    Listed { name: "language-rounding", needs: &["language-convert", "rounding"], pins: "tensorlathe_language::round" },
    Listed { name: "language-export", needs: &["language-convert"], pins: "tensorlathe_language::export" },
    // It needs the parts that it shares code with, since that code would otherwise go into the main module.
    Listed {
        name: "checkpoint",
        needs: &["view-details", "archives", "zip", "inflate", "weight-files"],
        pins: "tensorlathe_checkpoint engine::checkpoint",
    },
    Listed { name: "hdf5", needs: &["common"], pins: "hdf5_pure" },
];

/// The parts of the engine that inspecting and converting an ordinary model take, and those that must stay small.
pub const USUAL_PARTS: &str = "main view folding reductions checksums unicode digits zip inflate control-flow attention formulas \
    shared-rules basics pickle pytorch onnx tflite common plan pairing products kernels passes transformers run gpu convert \
    check onnx-target tflite-target";

pub struct Listed {
    pub name: &'static str,
    /// The parts that are loaded before it.
    pub needs: &'static [&'static str],
    /// The crates and modules whose functions it gets, with spaces between them. `a::{b,c}` is short for `a::b a::c`.
    /// A module's name also stands for those that start with it. Where several match, the longest decides.
    /// A method of another crate is named by its path, such as `<str>::to_lowercase`.
    pins: &'static str,
}

impl Listed {
    /// How the homes of its functions start.
    pub fn prefixes(&self) -> Vec<String> {
        let expand = |pin: &str| match pin.split_once('{') {
            Some((parent, names)) => {
                names.trim_end_matches('}').split(',').map(|name| parent.to_string() + name).collect()
            }
            None if pin.contains("::") => vec![pin.to_string()],
            None => vec![format!("{pin}::")],
        };
        self.pins.split_whitespace().flat_map(expand).collect()
    }
}
