//! Generates the protobuf types from `proto/`, and the table of fields by which TensorFlow's text format is read.

use std::fmt::Write;

use protox::prost_reflect::{DescriptorPool, Kind};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["tensorflow.proto"], ["proto"])?;
    let pool = DescriptorPool::from_file_descriptor_set(descriptors.clone())?;
    let mut table = String::new();
    let short = |name: &str| name.trim_start_matches("tensorflow.").to_string();
    for message in pool.all_messages() {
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
