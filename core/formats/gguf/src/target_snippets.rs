//! The code that loads a GGUF file in llama.cpp, and runs it on one token.

use tensorlathe_format::snippet::{Language, Snippet, Usage};

#[inline(never)]
pub fn snippets(usage: &Usage) -> Vec<Snippet> {
    let code = format!(
        "#include <llama.h>\n\nint main() {{\n  ggml_backend_load_all();\n  \
         llama_model* model = llama_model_load_from_file({}, llama_model_default_params());\n  if (!model) return 1;\n  \
         llama_context* context = llama_init_from_model(model, llama_context_default_params());\n  \
         llama_token tokens[] = {{0}};\n  \
         if (!context || llama_decode(context, llama_batch_get_one(tokens, 1)) != 0) return 1;\n  \
         const float* logits = llama_get_logits_ith(context, -1);  // of a decoder, one for each token that it knows\n}}\n",
        Language::Cpp.literal(&usage.file),
    );
    vec![Snippet::new(Language::Cpp, code)]
}
