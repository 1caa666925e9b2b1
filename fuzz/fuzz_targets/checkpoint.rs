//! A checkpoint on disk. The input is a manifest's JSON, a newline, and rank 0's file. The hashes
//! are made to match, since they would otherwise stop nearly every input at the door.

#![no_main]

use std::fs;

use crc_fast::crc64_nvme;
use serde_json::Value;

const BLOCK: u64 = 4096;

fn sealed(json: &[u8], rank_file: &[u8]) -> Option<String> {
    let mut manifest: Value = serde_json::from_slice(json).ok()?;
    let file = manifest.pointer_mut("/files/0")?.as_object_mut()?;
    let start = file.get("blocks")?.as_u64()?.saturating_mul(BLOCK);
    let index = rank_file.get(start as usize..).unwrap_or_default();
    file.insert("index_hash".into(), crc64_nvme(index).into());
    let text = format!("ftcore checkpoint 1\n{manifest}\n");
    Some(format!("{text}{:016x}\n", crc64_nvme(text.as_bytes())))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
    let [json, rank_file] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let manifest = sealed(json, rank_file).map_or(bytes.to_vec(), String::into_bytes);
    let directory = tempfile::tempdir().unwrap();
    let checkpoint = directory.path().join("ftcore-000001");
    fs::create_dir(&checkpoint).unwrap();
    fs::write(checkpoint.join("manifest"), manifest).unwrap();
    fs::write(checkpoint.join("rank-0"), rank_file).unwrap();
    if let Ok(listed) = ftcore::inspect(directory.path()) {
        assert_eq!(listed.len(), 1);
    }
});
