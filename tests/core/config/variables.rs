//! Environment variables that override keys.

use crate::*;

fn file() -> Json {
    json!({
        "resilience4j.retry.instances": { "backendA.maxAttempts": 2, "user-service": {}, "[api.example.com]": {} },
        "hystrix.command.Pay.circuitBreaker.requestVolumeThreshold": 5,
    })
}

#[test]
fn a_variable_overrides_the_key_that_it_spells() {
    for (variable, name, key) in [
        ("RESILIENCE4J_RETRY_INSTANCES_BACKENDA_MAXATTEMPTS", "backendA", "retry.maxAttempts"),
        ("RESILIENCE4J_RETRY_INSTANCES_USER_SERVICE_MAX_ATTEMPTS", "user-service", "retry.maxAttempts"),
        (
            "RESILIENCE4J_RETRY_INSTANCES_API_EXAMPLE_COM_WAITDURATION",
            "api.example.com",
            "retry.waitDuration",
        ),
        ("RESILIENCE4J_RETRY_INSTANCES_NEW_BUDGET_MINRETRIES", "new", "retry.budget.minRetries"),
        ("resilience4j.retry.instances.newName.max-attempts", "newName", "retry.maxAttempts"),
        ("RESILIENCE4J_RETRY_CONFIGS_DEFAULT_MAXATTEMPTS", "user-service", "retry.maxAttempts"),
        (
            "RESILIENCE4J_THREAD_POOL_BULKHEAD_INSTANCES_X_MAXTHREADPOOLSIZE",
            "x",
            "bulkhead.maxConcurrentCalls",
        ),
        (
            "HYSTRIX_COMMAND_PAY_CIRCUITBREAKER_REQUESTVOLUMETHRESHOLD",
            "Pay",
            "circuitBreaker.minimumNumberOfCalls",
        ),
        ("HYSTRIX_THREADPOOL_DEFAULT_CORESIZE", "Pay", "bulkhead.maxConcurrentCalls"),
    ] {
        let config = read_with(file(), &[(variable, "7")], "").unwrap();
        assert_eq!(setting(&config, name, key), 7, "{variable}");
        assert_eq!(config.other_sources(), [variable]);
    }
}

#[test]
fn a_list_may_be_given_item_by_item() {
    let variables = [
        ("RESILIENCE4J_RETRY_INSTANCES_BACKENDA_RETRYSTATUSES_0", "502"),
        ("RESILIENCE4J_RETRY_INSTANCES_BACKENDA_RETRYSTATUSES_1_", "503"),
    ];
    assert_eq!(
        setting(&read_with(file(), &variables, "").unwrap(), "backendA", "retry.retryStatuses"),
        json!([502, 503])
    );
}

#[test]
fn application_json_wins_over_a_variable() {
    let variables = [
        ("RESILIENCE4J_RETRY_INSTANCES_BACKENDA_MAXATTEMPTS", "7"),
        ("SPRING_APPLICATION_JSON", r#"{"resilience4j":{"retry.instances.backendA.maxAttempts":8}}"#),
    ];
    assert_eq!(setting(&read_with(file(), &variables, "").unwrap(), "backendA", "retry.maxAttempts"), 8);
    let broken = read_with(file(), &[("SPRING_APPLICATION_JSON", "{")], "").unwrap();
    assert_notice(&broken, "SPRING_APPLICATION_JSON", "is ignored");
}

#[test]
fn an_error_names_the_variable() {
    let variable = "RESILIENCE4J_RETRY_INSTANCES_BACKENDA_MAXATTEMPTS";
    let message = read_with(file(), &[(variable, "many")], "").unwrap_err().to_string();
    assert!(message.contains("got \"many\"") && message.contains(variable), "{message}");
}

#[test]
fn other_variables_change_nothing() {
    let services = [("ZUUL_SERVICE_HOST", "x"), ("HYSTRIX_DASHBOARD_PORT", "1"), ("RESILIENCE4J_TRIES", "1")];
    assert_eq!(read_with(file(), &services, "").unwrap().to_value(), read(file()).to_value());
    let variable = [("RESILIENCE4J_RETRY_INSTANCES_A_MAXATTEMPTS", "7")];
    let own = read_with(json!({ "policies.a.retry": {} }), &variable, "").unwrap();
    assert_eq!(setting(&own, "a", "retry.maxAttempts"), 3);
}
