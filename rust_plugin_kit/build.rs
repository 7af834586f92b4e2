//! Generates the gRPC code. protox compiles the contract, so no protoc is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["plugbridge/v1/plugin.proto", "plugbridge/v1/llm.proto"];
    let contract = protox::compile(files, ["proto"])?;
    tonic_prost_build::configure().compile_fds(contract)?;
    Ok(())
}
