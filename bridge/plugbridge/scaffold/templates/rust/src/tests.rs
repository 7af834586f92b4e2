use plugbridge_kit::testing::TestClient;
use serde_json::json;

#[tokio::test]
async fn add_gives_the_sum() {
    let client = TestClient::new(super::plugin());
    let reply = client.call_tool("add", json!({"a": 2, "b": 3})).await;
    assert_eq!(reply.unwrap().value, json!({"sum": 5}));
}
