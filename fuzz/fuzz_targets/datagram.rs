#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| floodwall_fuzz::datagram::read(input));
