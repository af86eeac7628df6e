from tests.service.canned import FAILING
from tests.service.lane.site import Site, finish
from tests.standin import shapes
from tests.standin.actions import Actions
from tests.standin.merge_queue import MergeGroup


def test_each_group_is_checked_for_what_it_adds_and_nothing_is_said(github, service, repo, canned):
    site = Site(github, repo)
    tip = repo.git("rev-parse", "HEAD")

    ahead = MergeGroup(site.hosted, repo.commit(FAILING))
    behind = MergeGroup(site.hosted, repo.commit(dict.fromkeys(FAILING)), base=ahead.head)
    service.settle()

    assert [
        [(run.name, run.conclusion, run.actions) for run in group.checks] for group in (ahead, behind)
    ] == [
        [("ranksweep (GPU)", "neutral", []), ("ranksweep", conclusion, [])]
        for conclusion in ("failure", "success")
    ]
    assert {each.check.checkout.source.head: each.check.checkout.compared_with for each in canned.asked} == {
        ahead.head: tip,
        behind.head: ahead.head,
    }
    assert not {"get_pull", "list_comments", "create_comment"} & set(github.calls)


def test_group_can_be_rerun_and_leaving_the_queue_cancels_only_its_own_review(github, service, repo):
    site, actions = Site(github, repo), github.part(Actions)
    site.configure(executor="actions", gpu={"pools": []})
    leaving, staying = (MergeGroup(site.hosted, site.commit()) for _ in range(2))
    actions.wait_for_run(2)

    leaving.destroy()
    finish(next(run for run in actions.runs if run.inputs["head"] == staying.head), platform="cpu")
    service.settle()
    assert [run.conclusion for run in leaving.checks + staying.checks] == ["cancelled", "success"]

    site.hosted.send(
        "check_run", "rerequested", "maintainer", check_run=shapes.check_run(site.hosted, staying.checks[0])
    )
    assert actions.wait_for_run(3).inputs["head"] == staying.head


def test_group_that_left_before_its_delivery_came_gets_no_check(github, service, hosted, repo):
    with github.webhooks.held() as held:
        for _ in range(2):
            MergeGroup(hosted, repo.commit()).destroy()

    for delivery in (held[1], held[0], held[2]):
        github.webhooks.deliver(delivery)
    service.settle()

    assert hosted.checks == []
