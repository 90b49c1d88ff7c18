//! Generates the protobuf types from `proto/`, and the table of fields by which TensorFlow's text format is read.

use std::fmt::Write;

use protox::prost_reflect::{DescriptorPool, Kind};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["tensorflow.proto"], ["proto"])?;
    let pool = DescriptorPool::from_file_descriptor_set(descriptors.clone())?;
    std::fs::write(format!("{}/tensorflow_fields.rs", std::env::var("OUT_DIR")?), field_table(&pool)?)?;
    // `Bytes` lets a tensor share the file's memory, and ordered maps make the written files reproducible.
    prost_build::Config::new().bytes(["."]).btree_map(["."]).compile_fds(descriptors)?;
    Ok(())
}

/// The Rust expression that `FIELDS` in `src/fields.rs` includes.
fn field_table(pool: &DescriptorPool) -> Result<String> {
    let mut rows = String::new();
    for message in pool.all_messages() {
        let message_name = without_package(message.full_name());
        for field in message.fields() {
            let kind = match field.kind() {
                Kind::Message(inner) => format!("Message({:?})", without_package(inner.full_name())),
                Kind::String => "Text".into(),
                Kind::Bytes => "Bytes".into(),
                Kind::Float => "Float".into(),
                Kind::Double => "Double".into(),
                _ => "Varint".into(),
            };
            writeln!(rows, "({message_name:?}, {:?}, {}, Kind::{kind}),", field.name(), field.number())?;
        }
    }
    Ok(format!("&[{rows}]"))
}

fn without_package(name: &str) -> &str {
    name.trim_start_matches("tensorflow.")
}
