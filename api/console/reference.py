"""The API's routes and fields. FastAPI's own page for this would load its code from another site."""

from fastapi import Request, Response

from api.console.pages import render
from api.console.visitors import identify, public_pages

(router,) = ROUTERS = [public_pages()]


@router.get("/docs")
def show_reference(request: Request) -> Response:
    request.state.visitor = identify(request)
    schema = request.app.openapi()
    operations = [
        {**operation, "path": path, "method": method.upper(), "tag": operation.get("tags", ["other"])[0]}
        for path, methods in schema["paths"].items()
        for method, operation in methods.items()
    ]
    return render(request, "reference.html", operations=operations, schemas=schema["components"]["schemas"])
