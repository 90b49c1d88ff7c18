//! A result for a microcontroller: the memory that it takes, and C++ that holds it.

use tensorlathe_format::{Firmware, Footprint, Profile, SourceFile};
use tensorlathe_ir::Result;

use super::ConvertOptions;

impl ConvertOptions {
    /// What a file that was written with these options takes on its microcontroller, if it is for one.
    #[doc(hidden)]
    pub fn footprint(&self, file: &[u8]) -> Result<Option<Footprint>> {
        self.firmware().map(|firmware| firmware.footprint(file)).transpose()
    }

    /// Such a file as a C++ source of this name, and its header.
    #[doc(hidden)]
    pub fn cpp_sources(&self, file: &[u8], source_name: &str) -> Result<[SourceFile; 2]> {
        self.check_cpp()?.sources(file, source_name)
    }

    /// Fails unless their result can be written as C++.
    #[doc(hidden)]
    pub fn check_cpp(&self) -> Result<&'static dyn Firmware> {
        self.firmware().ok_or_else(|| {
            let runtime = self.profile.map_or("another runtime", Profile::runtime);
            bad_option!("C++ is written for {} alone; for {runtime}, write a .tflite file", Profile::Micro.runtime())
        })
    }

    /// An NPU's compiler rewrites the file, and plans its memory by itself.
    fn firmware(&self) -> Option<&'static dyn Firmware> {
        self.to.target()?.firmware().filter(|_| self.profile == Some(Profile::Micro))
    }
}
