"""The background job that serves the dashboard."""

import anyio

from ncp_broker.api.broker import Broker


async def run_dashboard_server(broker: Broker) -> None:
    """Wait until the dashboard's socket is listening, then serve it until cancelled."""
    authenticator = broker.dashboard_authenticator
    await authenticator.listening_event.wait()
    assert authenticator.listening_socket
    import uvicorn  # imported here, because most brokers never serve the dashboard

    from ncp_broker.dashboard import routes, security_middleware

    app = security_middleware.SecurityMiddleware(routes.build_application(broker), broker)
    config = uvicorn.Config(
        app, http="httptools", lifespan="off", ws="none", log_config=None, access_log=False, proxy_headers=False
    )
    # `Server.serve` would install its own signal handlers and poll ten times a second, so only its startup is run.
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([authenticator.listening_socket])
    await anyio.sleep_forever()
