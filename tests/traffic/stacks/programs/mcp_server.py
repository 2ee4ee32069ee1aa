from mcp.server import MCPServer

server = MCPServer("shop")


@server.tool()
def find(order: str) -> str:
    return f"{order} is shipped"


@server.tool()
def refund(order: str) -> str:
    raise ValueError("too late")


server.run()
