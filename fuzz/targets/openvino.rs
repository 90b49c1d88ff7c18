//! Fuzzes the reader of OpenVINO's models, and the rules of their ops. The weights follow the XML after a zero byte.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(2, |&byte| byte == 0);
    let graph = parts.next().unwrap_or_default();
    drop(tensorlathe_fuzz::open(&[("model.xml", graph), ("model.bin", parts.next().unwrap_or_default())]));
});
