from collections import Counter

from harness import TEST_TIMEOUT, wait_for_stats, wait_until

CLIENTS, ADMITTED = 40, 6


def test_overloaded_server_completes_or_rejects_every_call_and_recovers(import_library, make_pool, blocker):
    grpc, pool = import_library("grpc"), make_pool(2)
    echo = grpc.unary_unary_rpc_method_handler(lambda request, context: blocker() or request)
    service = grpc.method_handlers_generic_handler("test.Echo", {"Say": echo})
    server = grpc.server(pool, [service], maximum_concurrent_rpcs=ADMITTED)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
            call_echo = channel.unary_unary("/test.Echo/Say")
            calls = [call_echo.future(b"%d" % number, timeout=3 * TEST_TIMEOUT) for number in range(CLIENTS)]
            wait_until(lambda: sum(call.done() for call in calls) == CLIENTS - ADMITTED)
            wait_for_stats(pool, active=2, queued=ADMITTED - 2)
            blocker.release()
            assert Counter(call.code().name for call in calls) == {
                "OK": ADMITTED,
                "RESOURCE_EXHAUSTED": CLIENTS - ADMITTED,
            }
            assert all(call.exception() or call.result() == b"%d" % n for n, call in enumerate(calls))
            wait_for_stats(pool, active=0, completed=ADMITTED, rejected=0)
            assert call_echo(b"again", timeout=TEST_TIMEOUT) == b"again"
    finally:
        server.stop(None).wait(TEST_TIMEOUT)
