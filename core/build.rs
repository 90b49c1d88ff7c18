//! Generates the protobuf types from `proto/`, and the table of fields by which TensorFlow's text format is read.

use std::fmt::Write;

use protox::prost_reflect::{DescriptorPool, Kind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    // Such a build verifies the IR after each pass, and has the random graphs that the tests try the passes on.
    println!("cargo::rustc-check-cfg=cfg(checks_itself)");
    if std::env::var("PROFILE")? == "debug" || std::env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_some() {
        println!("cargo::rustc-cfg=checks_itself");
    }
    let descriptors = protox::compile(["onnx.proto", "tensorflow.proto"], ["proto"])?;
    let (pool, mut table) = (DescriptorPool::from_file_descriptor_set(descriptors.clone())?, String::new());
    let short = |name: &str| name.trim_start_matches("tensorflow.").to_string();
    for message in pool.all_messages().filter(|message| message.package_name() == "tensorflow") {
        for field in message.fields() {
            let kind = match field.kind() {
                Kind::Message(inner) => format!("Message({:?})", short(inner.full_name())),
                Kind::String => "Text".into(),
                Kind::Bytes => "Bytes".into(),
                Kind::Float => "Float".into(),
                Kind::Double => "Double".into(),
                _ => "Varint".into(),
            };
            writeln!(
                table,
                "({:?}, {:?}, {}, Kind::{kind}),",
                short(message.full_name()),
                field.name(),
                field.number()
            )?;
        }
    }
    std::fs::write(format!("{}/tensorflow_fields.rs", std::env::var("OUT_DIR")?), format!("&[{table}]"))?;
    prost_build::Config::new().bytes(["."]).btree_map(["."]).compile_fds(descriptors)?;
    Ok(())
}
