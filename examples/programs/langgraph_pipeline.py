"""A LangGraph pipeline whose nodes share NCP's memory, so the graph's state does not accumulate a transcript.

pip install langgraph; python langgraph_pipeline.py

It runs offline, with LangChain's scripted fake model. `build_graph` accepts any chat model.
"""

from typing import TypedDict

from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.graph import END, START, StateGraph

from ncp_sidecar.client import Client

SCRIPTED_RESPONSES = [
    "Plan: rate limit the login endpoint with a token bucket for each account.",
    "Added a token bucket of 5 a minute to the login endpoint.",
    "The login rate limit does not send a Retry-After header.",
    "The login rate limit now answers 429 with Retry-After.",
    "APPROVED: the login rate limit is complete.",
]


class State(TypedDict):
    """The graph's state. Earlier responses are stored in NCP."""

    goal: str
    last_response: str


def build_node(client: Client, model: BaseChatModel, role: str, instruction: str) -> Runnable[State, State]:
    """Return a node that prompts `model` with its context and `instruction`, and stores the response as a note."""

    def run_turn(state: State) -> State:
        context = client.get_context(state["goal"], agent_id=role, role=role)
        response = model.invoke(f"{context['context']}\n\n{instruction}").text
        print(f"{role} was shown {len(context['chunk_ids'])} notes, and says: {response}")
        client.post_turn(response, agent_id=role, memory_chunks=[{"content": response, "src": "synthesis"}])
        return {"goal": state["goal"], "last_response": response}

    return RunnableLambda(run_turn)


def route_after_review(state: State) -> str:
    """Return the node that follows the reviewer."""
    return END if state["last_response"].startswith("APPROVED") else "coder"


def build_graph(client: Client, model: BaseChatModel) -> Runnable[State, State]:
    """Return a graph that plans once, and then alternates coding and review until the reviewer approves."""
    graph = StateGraph(State)
    graph.add_node("planner", build_node(client, model, "planner", "Plan the work."))
    graph.add_node("coder", build_node(client, model, "coder", "Carry out the plan."))
    graph.add_node("reviewer", build_node(client, model, "reviewer", "Review it. Start with APPROVED if it is done."))
    graph.add_edge(START, "planner").add_edge("planner", "coder").add_edge("coder", "reviewer")
    graph.add_conditional_edges("reviewer", route_after_review)
    return graph.compile()


if __name__ == "__main__":
    with Client("graph", pipeline_id="rate-limit") as graph_client:
        pipeline = build_graph(graph_client, FakeListChatModel(responses=SCRIPTED_RESPONSES))
        pipeline.invoke({"goal": "rate limit the login endpoint", "last_response": ""})
